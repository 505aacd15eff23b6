"""The migration from format 1, which keyless 0.1 wrote."""

from typing import Any

import msgspec

from keyless.core.rows import Floats
from keyless.io.model_file import schema
from keyless.io.model_file.arrays import ArrayBlock, Finite

Json = dict[str, Any]


def migrated(manifest: Json, appended: ArrayBlock) -> schema.Manifest:
    """Return a manifest in format 2. Arrays that format 1 wrote inline go to `appended`.

    Format 1 has no kinds of term. `mark_rules` finishes them once the numbers are read, as
    format1_dependence.py does the hidden dependence.
    """
    codebook, provenance = manifest["codebook"], manifest["provenance"]
    new = {
        "format": 2,
        "codebook": codebook
        | {
            "columns": [_column(column, appended) for column in codebook["columns"]],
            "tables": [_table(table) for table in codebook["tables"]],
            "notes": [{"text": note, "kind": "other"} for note in codebook["notes"]],
        },
        "network": {"conditionals": [_conditional(terms) for terms in manifest["network"]]},
        "provenance": {
            "tables": provenance["tables"],
            "origins": [_origin(origin) for origin in provenance["origins"]],
            "bridges": [
                _renamed(bridge, size="effective_size")
                | {"pairs": [p[:2] for p in bridge["pairs"]]}
                for bridge in provenance["bridges"]
            ],
            "crosstabs": {name: _crosstabs(held) for name, held in provenance["tallies"].items()},
            "settings": provenance["settings"],
            "controls": _controls(codebook, appended),
        },
    }
    return msgspec.json.decode(msgspec.json.encode(new), type=schema.Manifest)


def correlations(manifest: Json) -> dict[int, Finite]:
    """Return, by column, the partial correlations that format 1 kept in its origins."""
    found = {
        int(column): _references(array)
        for origin in manifest["provenance"]["origins"]
        for column, array in origin["hidden"].items()
    }
    return msgspec.convert(found, dict[int, Finite])


def mark_rules(manifest: schema.Manifest, block: Floats) -> None:
    """A term after the first that holds a zero is a rule."""
    for conditional in manifest.network.conditionals:
        for term in conditional.terms[1:]:
            if not term.odds.within(block).all():
                term.kind = "rule"


def _renamed(entry: Json, **names: str) -> Json:
    """Rename some fields, and the keys of the arrays that the entry holds."""
    return {names.get(name, name): _references(value) for name, value in entry.items()}


def _references(value: Any) -> Any:
    match value:
        case {"$start": int(start), "$shape": shape}:
            return {"start": start, "shape": shape}
        case dict():
            return _renamed(value)
        case list():
            return [_references(item) for item in value]
    return value


def _column(column: Json, appended: ArrayBlock) -> Json:
    column = _renamed(column, spans="intervals")
    if numbers := column.get("numbers"):
        for name in ("means", "variances", "pieces"):
            numbers[name] = appended.add(numbers[name])
    return column


def _table(table: Json) -> Json:
    return _renamed(
        {name: value for name, value in table.items() if name != "means"},
        readings="recode_rules",
        left_out="excluded",
        differences="total_variation",
    )


def _controls(codebook: Json, appended: ArrayBlock) -> list[Json]:
    """Format 1 kept the population table's mean of each number by each other column."""
    names = [column["name"] for column in codebook["columns"]]
    return [
        {
            "columns": [names.index(group)],
            "targets": appended.add(means),
            "amount": names.index(number),
        }
        for table in codebook["tables"]
        for number, by_group in table.get("means", {}).items()
        for group, means in by_group.items()
    ]


def _conditional(terms: list[Json]) -> Json:
    kind = {"kind": "table" if len(terms) == 1 else "logit"}
    return {"terms": [_renamed(t, values="odds") | kind for t in terms]}


def _origin(origin: Json) -> Json:
    origin = {name: value for name, value in origin.items() if name != "hidden"} | {
        "responses": {
            column: _renamed(response, share="response_rate", inflation="variance_inflation")
            for column, response in origin["responses"].items()
        },
        "gaps": [_renamed(gap, known="covered") for gap in origin["gaps"]],
        "bandings": {c: _renamed(b, size="effective_size") for c, b in origin["bandings"].items()},
    }
    return _renamed(
        origin,
        given="matching_variables",
        size="effective_size",
        inflation="variance_inflation",
        responses="item_response",
        design="design_effects",
        gaps="non_coverage",
    )


def _crosstabs(crosstabs: Json) -> Json:
    return _renamed(crosstabs, size="effective_size", empty="uncovered_share")
