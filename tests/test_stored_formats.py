"""The model file. Files of every released format still open; their fixtures are never rewritten.

After changing the schema on purpose, run this file as a script to pin it again.
"""

import json
import tracemalloc
import zipfile
from dataclasses import replace
from pathlib import Path

import msgspec.inspect
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import keyless as kl
from keyless.core.notes import Note
from keyless.io.model_file import format1, schema
from keyless.io.model_file.arrays import Array, ArrayBlock, Finite, NonNegative

FIXTURES = Path(__file__).parent / "fixtures"
FORMAT_1 = FIXTURES / "format1"
PINNED = FIXTURES / "model-schema.txt"

# Release 0.1.0 fitted this to simulated people, with weights, clusters, bands, gaps, dates,
# negative amounts, a bridge and a rule, and gave these answers.
RICH = FIXTURES / "format1-rich" / "model.keyless"
RECORDED = json.loads(RICH.with_name("answers.json").read_text())

# Release 0.2.0 did the same with amounts, a sum, households, strata, a bridge and published counts.
FORMAT_2 = FIXTURES / "format2" / "model.keyless"
RECORDED_2 = json.loads(FORMAT_2.with_name("answers.json").read_text())


@pytest.fixture(scope="module")
def resaved(tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "model.keyless"
    kl.load(RICH).save(path)
    return path


@pytest.fixture(scope="module", params=["as written", "saved again"])
def old_model(request, resaved):
    return kl.load(RICH if request.param == "as written" else resaved)


def members(path):
    with zipfile.ZipFile(path) as archive:
        numbers = np.frombuffer(archive.read("numbers.f8"), "<f8").copy()
        return json.loads(archive.read("model.json")), numbers


def written(path, manifest, numbers):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model.json", json.dumps(manifest))
        archive.writestr("numbers.f8", numbers.tobytes())
    return path


def test_a_model_of_format_1_opens_whole(tmp_path):
    model = kl.load(FORMAT_1 / "model.keyless")
    shares = model.query("job", {"town": "Zürich"}).to_polars()
    assert shares["job"].to_list() == ["employed", "other", "retired"]
    assert shares["estimate"].to_list() == pytest.approx([0.5571651, 0.1614350, 0.2813999])
    assert shares["bound_high"][0] == pytest.approx(0.7684569)
    assert (shares["ci_low"] < shares["estimate"]).all()
    means = model.mean("spend", by="job")
    assert means.basis == "observed"
    assert means.to_polars()["estimate"].to_list() == pytest.approx(
        [20.260185, 21.020983, 24.353328]
    )
    assert model.query("job", {"age": "<30"}).to_polars()["estimate"][2] == 0
    assert model.fuse(FORMAT_1 / "customers.csv", copies=2).shape == (600, 8)
    assert model.validate().verdict
    model.save(tmp_path / "again")
    assert repr(kl.load(tmp_path / "again")) == repr(model)


def test_a_study_of_format_1_still_fits():
    model = kl.fit(FORMAT_1 / "study.toml")
    assert model.columns == ["age", "job", "sex", "spend", "town"]
    assert model.levels("job") == ["employed", "other", "retired"]
    assert model.levels("sex") == ["female", "male"]
    assert model.summary()["population"] == "customers"


@pytest.mark.parametrize("asked", RECORDED["questions"], ids=lambda asked: str(asked["arguments"]))
def test_an_old_model_gives_the_answers_that_it_gave(old_model, asked):
    answer = getattr(old_model, asked["call"])(**asked["arguments"])
    now, then = answer.to_dict(), asked["answer"]
    assert answer.basis == asked["basis"]
    for column in then.keys() & old_model.columns:
        assert now[column] == then[column]
    assert now["estimate"] == pytest.approx(then["estimate"], rel=1e-9, abs=1e-9)
    for kind in ("ci", "likely", "bound"):
        ends, recorded = (np.array([a[f"{kind}_low"], a[f"{kind}_high"]]) for a in (now, then))
        assert (abs(ends - recorded) <= 0.1 * np.diff(recorded, axis=0) + 1e-9).all(), kind


@pytest.mark.parametrize("asked", RECORDED["predictions"], ids=lambda asked: asked["target"])
def test_an_old_model_predicts_what_it_predicted(old_model, asked):
    predicted = old_model.predict(pl.DataFrame(asked["rows"]), asked["target"])
    for name, values in asked["predicted"].items():
        assert predicted[name].to_list() == pytest.approx(values, abs=1e-9)


@pytest.mark.parametrize("asked", RECORDED_2["questions"], ids=lambda q: str(q["arguments"]))
def test_a_model_of_format_2_gives_the_answers_that_it_gave(asked):
    answer = getattr(kl.load(FORMAT_2), asked["call"])(**asked["arguments"])
    now, then = answer.to_dict(), asked["answer"]
    assert answer.basis == asked["basis"]
    # Amounts are simulated, so the last digits may differ between machines.
    allowed = 0.1 * np.subtract(then["ci_high"], then["ci_low"]) + 1e-6
    for name in ("estimate", "ci_low", "ci_high"):
        assert (abs(np.subtract(now[name], then[name])) <= allowed).all(), name


def test_a_model_of_format_2_keeps_its_sums_and_households():
    model = kl.load(FORMAT_2)
    people = pl.DataFrame({"home": np.arange(200) // 2, "age": np.arange(200) % 60 + 20})
    fused = model.fuse(people)
    assert (fused["food"] + fused["other"] == fused["spending"]).all()
    assert fused.select("home", "tenure").n_unique() == 100


def test_a_model_keeps_its_bytes_through_loading_and_saving(resaved, tmp_path):
    kl.load(resaved).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == resaved.read_bytes()
    assert members(resaved)[0]["format"] == schema.FORMAT


def test_old_terms_get_a_kind():
    manifest, numbers = members(RICH)
    migrated = format1.migrated(manifest, ArrayBlock(len(numbers)))
    format1.mark_rules(migrated, numbers)
    nodes = zip(migrated.codebook.columns, migrated.network.conditionals, strict=True)
    kinds = {column.name: [term.kind for term in node.terms] for column, node in nodes}
    assert kinds["education"] == ["table"]
    assert kinds["plan"] == ["logit"] * 3
    assert kinds["job"] == ["logit"] * 4 + ["rule"]


def test_notes_keep_their_kind(tmp_path):
    model, note = kl.load(RICH), Note("Said of age.", "left_out", "survey", "age")
    assert {note.kind for note in model.notes} == {"other"}
    replace(model, codebook=replace(model.codebook, notes=(note,))).save(tmp_path / "model")
    assert [(kept, vars(kept)) for kept in kl.load(tmp_path / "model").notes] == [
        (note, vars(note))
    ]


def described(kind, records):
    """Write a type briefly, and add a line for each field of the records that it holds."""
    match kind:
        case msgspec.inspect.StructType(cls=record):
            if record.__name__ not in records:
                lines = records[record.__name__] = []
                lines += [f"{kind.tag_field} is {kind.tag!r}"] if kind.tag else []
                for field in kind.fields:
                    made = field.default_factory
                    default = field.default if made is msgspec.NODEFAULT else made()
                    line = f"{field.encode_name}: {described(field.type, records)}"
                    lines.append(line if field.required else f"{line} = {default!r}")
            return record.__name__
        case msgspec.inspect.Type():
            parts = [p for p in msgspec.structs.asdict(kind).items() if p[1] is not None]
            inside = [
                f"{name}={part}" if isinstance(part, int | float) else described(part, records)
                for name, part in parts
            ]
            name = type(kind).__name__.removesuffix("Type")
            return f"{name}[{', '.join(inside)}]" if inside else name
        case tuple():
            return ", ".join(described(part, records) for part in kind)
        case type():
            return ", ".join(repr(member.value) for member in kind)
    return repr(kind)


def schema_text():
    records = {}
    described(msgspec.inspect.type_info(schema.Manifest), records)
    return "".join(f"{name}.{line}\n" for name in sorted(records) for line in records[name])


def test_the_schema_changes_only_on_purpose():
    assert schema_text() == PINNED.read_text()


@given(st.lists(arrays(float, array_shapes(min_dims=0, min_side=0)), max_size=4))
def test_arrays_hold_the_numbers_that_their_type_allows(values):
    block = ArrayBlock()
    for array, place in [(array, block.add(array)) for array in values]:
        finite = all(abs(value) < np.inf for value in array.flat)
        allowed = {Array: True, Finite: finite, NonNegative: finite and not (array < 0).any()}
        for kind, is_allowed in allowed.items():
            reference = kind(place.start, place.shape)
            if is_allowed:
                np.testing.assert_array_equal(reference.within(block.floats()), array, strict=True)
            else:
                with pytest.raises(ValueError, match=kind.__name__):
                    reference.within(block.floats())


def test_a_model_that_could_not_be_opened_is_not_written(tmp_path):
    model = kl.load(RICH)
    network = replace(model.network, conditionals=model.network.conditionals[:-1])
    with pytest.raises(ValueError, match="its network and its columns differ"):
        replace(model, network=network).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def first_term(manifest):
    return manifest["network"]["conditionals"][0]["terms"][0]


def first_pieces(manifest):
    return manifest["codebook"]["columns"][0]["numbers"]["pieces"]["start"]


def flatten_counts(manifest, _):
    pairs = manifest["provenance"]["crosstabs"]["survey"]["pairs"]
    pairs["shape"] = [pairs["shape"][0] ** 2]


EDITS = {
    "counts of another shape": flatten_counts,
    "a conditional lost": lambda m, _: m["network"]["conditionals"].pop(),
    "an origin lost": lambda m, _: m["provenance"]["origins"].pop(),
    "a label lost": lambda m, _: m["codebook"]["columns"][0]["labels"].pop(),
    "a label that is a number": lambda m, _: m["codebook"]["columns"][2]["labels"].insert(0, 1),
    "a name twice": lambda m, _: m["codebook"]["columns"][0].update(name="sex"),
    "a table renamed": lambda m, _: m["codebook"]["tables"][0].update(name="other"),
    "an unknown field": lambda m, _: m["codebook"].update(colour="red"),
    "other parents": lambda m, _: first_term(m).update(parents=[1, 2, 3, 4]),
    "a negative parent": lambda m, _: first_term(m).update(parents=[-1]),
    "an array past the end": lambda m, n: first_term(m)["odds"].update(start=len(n)),
    "negative odds": lambda m, n: n.put(first_term(m)["odds"]["start"], -1),
    "odds that are NaN": lambda m, n: n.put(first_term(m)["odds"]["start"], np.nan),
    "no level possible": lambda m, n: n.put(first_term(m)["odds"]["start"] + np.arange(12), 0),
    "a piece of no level": lambda m, n: n.put(first_pieces(m), 99),
    "a bridge to nowhere": lambda m, _: m["provenance"]["bridges"][0].update(pairs=[[0, 99, 1]]),
    "a bridge of no rows": lambda m, _: m["provenance"]["bridges"][0].update(effective_size=0),
    "a size in words": lambda m, _: m["provenance"]["origins"][0].update(effective_size="many"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_hand_edited_model_is_refused(resaved, tmp_path, edit):
    manifest, numbers = members(resaved)
    kl.load(written(tmp_path / "model", manifest, numbers))
    EDITS[edit](manifest, numbers)
    with pytest.raises(kl.FileError, match="damaged"):
        kl.load(written(tmp_path / "model", manifest, numbers))


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    with pytest.raises(kl.FileError, match="Upgrade keyless"):
        kl.load(written(tmp_path / "model", {"format": schema.FORMAT + 1}, np.empty(0)))


@pytest.mark.parametrize("swollen", ["model.json", "numbers.f8"])
@pytest.mark.parametrize("is_old", [True, False])
def test_a_small_zip_of_a_huge_member_is_refused_unopened(resaved, tmp_path, swollen, is_old):
    with (
        zipfile.ZipFile(RICH if is_old else resaved) as source,
        zipfile.ZipFile(tmp_path / "m", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name) + b" " * (name == swollen) * (32 << 20))
    tracemalloc.start()
    try:
        with pytest.raises(kl.FileError, match=swollen):
            kl.load(tmp_path / "m")
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


if __name__ == "__main__":
    PINNED.write_text(schema_text())
