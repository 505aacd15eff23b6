"""Between the schema's records and the classes that the rest of the code works with."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from math import isfinite
from typing import Any

import msgspec
import numpy as np

from keyless import codebook
from keyless.core import dependence, design, groups, network, provenance
from keyless.core.linear import LinearForm
from keyless.core.notes import Note
from keyless.core.numbers import Numbers
from keyless.core.published import Published
from keyless.core.rows import Floats
from keyless.io.model_file import schema
from keyless.io.model_file.arrays import Array, ArrayBlock

_SCALARS = frozenset([str, int, float, bool, type(None)])
_SIZE = {"size": "effective_size"}
_INFLATION = {"inflation": "variance_inflation"}

# Each dataclass, its record, and the record's name for each field that it calls otherwise.
# A field with an empty name is not stored, since it follows from the others.
# The code holds a record that is not listed as a plain dict.
COUNTERPARTS: list[tuple[type[Any], type[schema.Record], dict[str, str]]] = [
    (Numbers, schema.Numbers, {}),
    (codebook.Column, schema.Column, {"spans": "intervals"}),
    (
        codebook.TableRecord,
        schema.Table,
        {
            "readings": "recode_rules",
            "left_out": "excluded",
            "differences": "total_variation",
        },
    ),
    (codebook.Codebook, schema.Codebook, {}),
    (network.Term, schema.Term, {"values": "odds"}),
    (network.Curve, schema.Curve, {"values": "odds"}),
    (network.Product, schema.Product, {}),
    (LinearForm, schema.LinearForm, {"weights": "coefficients"}),
    (network.Anchor, schema.Anchor, {"residuals": "residual_quantiles"}),
    (
        network.Regression,
        schema.Regression,
        {"moments": "location_scale", "residuals": "residual_quantiles"},
    ),
    (network.Conditional, schema.Conditional, {}),
    (network.Network, schema.Network, {"scales": ""}),
    (groups.Pooling, schema.Pooling, {"effects": "size_effects"}),
    (
        groups.Grouping,
        schema.Grouping,
        {
            "tables": "member_tables",
            "whole": "group_tables",
            "columns": "group_columns",
            "likeness": "intraclass_correlations",
        },
    ),
    (dependence.Directions, schema.Directions, {"given": "matching_variables"}),
    (dependence.Tie, schema.Tie, {"noise": "sampling_variances", "variances": "prior_variances"}),
    (dependence.TiedPair, schema.TiedPair, {}),
    (dependence.Assumption, schema.Assumption, {}),
    (dependence.Dependence, schema.Dependence, {}),
    (provenance.Control, schema.Control, {}),
    (Published, schema.Published, _SIZE),
    (provenance.NonCoverage, schema.NonCoverage, {"known": "covered"}),
    (provenance.Response, schema.ItemResponse, _INFLATION | {"share": "response_rate"}),
    (design.Covariance, schema.Covariance, {}),
    (
        design.SurveyDesign,
        schema.SurveyDesign,
        {"freedom": "degrees_of_freedom", "class_freedom": "class_degrees_of_freedom"},
    ),
    (provenance.Banding, schema.Banding, _SIZE),
    (
        provenance.Origin,
        schema.Origin,
        {
            **_SIZE,
            **_INFLATION,
            "given": "matching_variables",
            "responses": "item_response",
            "design": "design_effects",
            "gaps": "non_coverage",
        },
    ),
    (provenance.Bridge, schema.Bridge, _SIZE),
    (provenance.Crosstabs, schema.Crosstabs, _SIZE | {"empty": "uncovered_share"}),
    (provenance.Provenance, schema.Provenance, {}),
]

_RECORDS = {
    own: (
        record,
        {f.name: renamed.get(f.name, f.name) for f in fields(own) if renamed.get(f.name, f.init)},
    )
    for own, record, renamed in COUNTERPARTS
}
_CLASSES = {record: (own, names) for own, (record, names) in _RECORDS.items()}


def stored(value: Any, block: ArrayBlock) -> Any:
    """Return a part of a model as records, adding its arrays to `block`."""
    match value:
        case np.ndarray():
            return block.add(value)
        case np.generic():
            return stored(value.item(), block)
        case float() if not isfinite(value):
            return schema.NonFinite(str(value))
        case Note():
            return schema.Note(str(value), value.kind, value.table, value.column)
        case Mapping():
            return {stored(key, block): stored(item, block) for key, item in value.items()}
        case list() | tuple():
            return [stored(item, block) for item in value]
        case _ if type(value) in _RECORDS:
            record, names = _RECORDS[type(value)]
            # In the record's order, so that the block does not depend on the dataclass's.
            ordered = sorted(names, key=lambda name: record.__struct_fields__.index(names[name]))
            return record(**{names[name]: stored(getattr(value, name), block) for name in ordered})
        case str():
            return str(value)
        case int() | float() | None:
            return value
    raise TypeError(f"{type(value).__name__} has no record in the model file's schema")


def restored(value: Any, block: Floats) -> Any:
    """Return the part of a model that some records and their block of numbers stand for."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is tuple or kind is list:
        return kind([item if type(item) in _SCALARS else restored(item, block) for item in value])
    if kind in _CLASSES:
        own, names = _CLASSES[kind]
        return own(**{name: restored(getattr(value, held), block) for name, held in names.items()})
    match value:
        case Array():
            return value.within(block)
        case schema.NonFinite():
            return float(value.value)
        case schema.Note():
            return Note(value.text, value.kind, value.table, value.column)
        case dict():
            return {key: restored(item, block) for key, item in value.items()}
        case schema.Record():
            return msgspec.to_builtins(value)
    return value


def arrays_in(value: Any) -> Iterator[Array]:
    """Yield every array of some records, in no set order."""
    waiting = [value]
    while waiting:
        if (kind := type(item := waiting.pop())) in _SCALARS:
            continue
        if kind is tuple or kind is list:
            waiting += item
        elif kind is dict:
            waiting += item.values()
        elif isinstance(item, Array):
            yield item
        elif isinstance(item, schema.Record):
            waiting += msgspec.structs.astuple(item)
