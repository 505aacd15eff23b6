"""All that a report says."""

import platform
from dataclasses import dataclass
from importlib.metadata import version

from keyless._util.progress import stage
from keyless.codebook import Codebook
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.report.data.association import Association, association_in
from keyless.report.data.findings import MOST_CONCLUDED, Finding, Tipping, findings, tipping
from keyless.report.data.graph import Graph, graph_of
from keyless.report.data.joins import Joins, joins_of
from keyless.report.data.margins import Comparison, Margin, comparisons, margins
from keyless.report.data.views import Topic, View, all_views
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
    validation: Validation
    versions: dict[str, str]


def contents(codebook: Codebook, network: Network, provenance: Provenance) -> Contents:
    rows = simulated(network)
    validation = validate(codebook, provenance, rows)
    association = association_in(rows, network.sizes)
    stage("Answering pairs of columns")
    views = all_views(codebook, network, provenance, association)
    versions = {name: version(name) for name in ("keyless", "numpy", "numba", "polars")}
    is_sound = provenance.is_fusion and validation.grade != "poor"
    found = findings(codebook, provenance, views, association) if is_sound else []
    conclusions = [each.view for each in found if each.is_safe][:MOST_CONCLUDED]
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
        {view.topic: tipping(codebook, network, provenance, view) for view in varied},
        views,
        validation,
        versions | {"Python": platform.python_version()},
    )
