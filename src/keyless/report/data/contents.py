"""All that a report says."""

import platform
from dataclasses import dataclass
from importlib.metadata import version

from keyless._util.progress import stage
from keyless._util.version import VERSION
from keyless.codebook import Codebook
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.query.result import Result
from keyless.report.data.association import Association, association_in
from keyless.report.data.findings import MOST_CONCLUDED, Finding, Tipping, findings, tipping
from keyless.report.data.graph import Graph, graph_of
from keyless.report.data.joins import Joins, joins_of
from keyless.report.data.margins import Comparison, Margin, comparisons, margins
from keyless.report.data.views import Topic, View, all_views, labels_of, overall, page_asking
from keyless.validate.checks import validate
from keyless.validate.simulation import simulated
from keyless.validate.validation import Validation


@dataclass(frozen=True)
class Contents:
    codebook: Codebook
    provenance: Provenance
    association: Association
    joins: Joins
    graph: Graph
    comparisons: list[Comparison]
    margins: list[Margin]
    findings: list[Finding]
    conclusions: list[View]
    tippings: dict[Topic, Tipping]
    views: list[View]
    overall: dict[tuple[int, bool], Result]
    labels: dict[int, tuple[str, ...]]
    validation: Validation
    versions: dict[str, str]


def contents(codebook: Codebook, network: Network, provenance: Provenance) -> Contents:
    rows = simulated(network, provenance)
    validation = validate(codebook, provenance, rows)
    association = association_in(rows, network.sizes)
    stage("Answering pairs of columns")
    asking = page_asking(codebook, network, provenance)
    views = all_views(asking, association)
    offered = sorted({column for view in views for column in view.topic[:2]})
    versions = {"keyless": VERSION} | {name: version(name) for name in ("numpy", "numba", "polars")}
    is_sound = provenance.is_fusion and validation.grade != "poor"
    found = findings(codebook, provenance, views, association) if is_sound else []
    conclusions = [each.view for each in found if each.is_safe][:MOST_CONCLUDED]
    stage("Testing the findings")
    varied = (view for view in conclusions if provenance.dependence.hidden_pair(*view.topic[:2]))
    return Contents(
        codebook,
        provenance,
        association,
        joins_of(codebook, provenance, association),
        graph_of(codebook, network, provenance, association),
        list(comparisons(codebook, network, provenance)),
        list(margins(codebook, network, provenance)),
        found,
        conclusions,
        {view.topic: tipping(asking, view) for view in varied},
        views,
        overall(asking, views),
        {column: labels_of(asking, column) for column in offered},
        validation,
        versions | {"Python": platform.python_version()},
    )
