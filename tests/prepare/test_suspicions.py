"""Ordinary files are read rightly, or the fit stops with a remedy that works when pasted."""

import ast
import re
import shlex

import numpy as np
import polars as pl
import pytest
from prepare_cases import column_of, frame, meeting, notes_of, refusal, repeated, shares

import keyless as kl
from keyless.cli import main
from keyless.options import Table
from keyless.prepare.pipeline import prepare

N = 2000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pasted(message):
    """Return the options that a message offers in Python: the remedy, and `as_is` apart."""
    found = re.findall(r"in Python: +(\w+)=(.*)", message)
    options = {name: ast.literal_eval(value) for name, value in found}
    return options, {"as_is": options.pop("as_is", None)}


def mended(source, **options):
    """Prepare a table, pasting any remedy. `as_is` must lift the stop as well."""
    try:
        return prepare(Table(source, **options))
    except kl.KeylessError as error:
        remedy, meant = pasted(str(error))
        prepare(Table(source, **options | meant))
        return prepare(Table(source, **options | remedy))


def size(prepared):
    return prepared.codebook.tables[0].rows


def kinds(prepared):
    return {note.kind for note in prepared.codebook.notes}


def estimates(answer):
    table = answer.to_polars()
    return dict(zip(table[table.columns[0]], table["estimate"], strict=True))


def blanked(values, blank):
    return pl.Series(values).set(pl.Series(blank), None)


CENSUS = frame(sex=list("ffmm"), region=["north", "south"] * 2)
PEOPLE = [51_230, 48_111, 49_870, 20_402]


@pytest.mark.parametrize(
    "name", ["population", "Value", "OBS_VALUE", "Observation", "estimate", "Anzahl", "n"]
)
def test_an_undeclared_count_stops_the_fit(name):
    table = CENSUS.with_columns(pl.Series(name, PEOPLE), unit=pl.lit("Number"))
    assert pasted(refusal(table))[0] == {"count": name}
    assert size(mended(table)) == sum(PEOPLE)


def test_a_count_under_any_name_is_suspected_beside_a_survey(rng):
    survey = frame(sex=rng.choice(["f", "m"], 99), region=rng.choice(["north", "south"], 99))
    census = CENSUS.with_columns(pl.Series("Census 2021", PEOPLE))
    assert pasted(refusal([survey, census]))[0] == {"count": "Census 2021"}
    prepare([survey, census.rename({"Census 2021": "median income"})])


def test_records_with_a_column_called_count_are_no_count_table(rng):
    table = frame(sex=rng.choice(["f", "m"], 200), count=rng.poisson(3, 200))
    assert size(prepare(table)) == 200


PYRAMID = frame(Age=["0-17", "18-64", "65+"], M=[2100, 6050, 1500], F=[2000, 6110, 1930])


def test_counts_side_by_side_become_a_column():
    table = PYRAMID.with_columns(Total=pl.col("M") + pl.col("F"))
    assert pasted(refusal(table))[0] == {"count": {"sex": ["M", "F"]}}
    for source in (table, table.lazy(), table.to_pandas().astype({"Age": "category"})):
        prepared = prepare(Table(source, count={"sex": ["M", "F"]}, recode={"sex": {"M": "male"}}))
        assert prepared.codebook.names == ("Age", "sex")
        assert shares(prepared, "sex")["male"] == pytest.approx(9650 / 19690)
    assert "Did you mean 'Total'" in refusal(Table(table, count={"sex": ["M", "Totl"]}))
    assert "which the table has" in refusal(Table(table, count={"age": ["M", "F"]}))


def test_a_remedy_works_in_the_command_and_in_a_study(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    PYRAMID.write_csv("ages.csv")
    assert main(["fit", "ages.csv", "-o", "m"]) == 1
    message = capsys.readouterr().err
    flags = shlex.split(re.search("in the command: (.*)", message)[1])
    assert main(["fit", "ages.csv", "-o", "m", *flags]) == 0
    assert size(kl.load("m")) == 19690
    line = re.search("in a study file: (.*)", message)[1]
    (tmp_path / "s.toml").write_text(f'[tables.ages]\nsource = "ages.csv"\n{line}')
    assert main(["init", "ages.csv"]) == 0
    assert size(prepare("s.toml")) == size(prepare("study.toml")) == 19690


def test_a_label_written_once_holds_for_the_rows_below(rng):
    table = frame(
        region=["north", None, None, None, "south", None, None, None],
        sex=["f", None, "m", None] * 2,
        age=["young", "old"] * 4,
        people=[310, 170, 220, 281, 190, 123, 405, 77],
    )
    prepared = mended(table)
    assert shares(prepared, "region")["north"] == pytest.approx(981 / 1776)
    assert shares(prepared, "sex")["f"] == pytest.approx(793 / 1776)
    sparse = blanked(rng.choice(list("abc"), 300), np.append(False, rng.random(299) < 0.7))
    assert "filled_down" not in kinds(prepare(frame(x=sparse, y=rng.integers(0, 2, 300))))


@pytest.mark.parametrize(
    ("kind", "codes", "share"),
    [
        ("age", [999], 0.03),
        ("age", [-9, -1], 0.05),
        ("age", [98, 99], 0.08),
        ("income", [999_999_998, 999_999_999], 0.3),
        ("income", [9_999_999], 0.01),
        ("income", [-99], 0.02),
        ("scale", [8, 9], 0.1),
        ("scale", [77, 88, 99], 0.1),
        ("bmi", [99.9], 0.04),
    ],
)
def test_a_missing_code_stops_the_fit(rng, kind, codes, share):
    clean = {
        "age": rng.integers(18, 86, N),
        "income": rng.lognormal(10, 0.8, N).round(),
        "scale": rng.integers(1, 6, N),
        "bmi": rng.normal(27, 4, N).round(1),
    }[kind]
    assert not kinds(prepare(frame(x=clean)))
    is_coded = rng.random(N) < share
    table = frame(x=np.where(is_coded, rng.choice(codes, N), clean))
    assert pasted(refusal(table))[0] == {"missing": {"x": codes}}
    assert mended(table).codebook.tables[0].missing == {"x": is_coded.sum()}


@pytest.mark.parametrize("seed", range(20))
def test_ordinary_numbers_are_not_suspected(seed):
    rng = np.random.default_rng(seed)
    table = frame(
        visits=rng.poisson(2, 300),
        change=rng.integers(-3, 4, 300),
        percent=rng.integers(0, 100, 300),
        profit=rng.normal(50, 100, 300).round(),
        claims=rng.pareto(1.5, 300).round(2),
    )
    assert size(prepare(table)) == 300


@pytest.mark.parametrize(("mark", "blank"), [("Yes", "No"), (1, "0"), ("Bus", "no"), ("x", "no")])
def test_a_tick_box_left_blank_is_no(mark, blank):
    table = frame(ticked=repeated({mark: 400, None: 1600}))
    assert shares(prepare(table), "ticked") == {str(mark): 0.2, blank: 0.8}
    assert shares(prepare(Table(table, as_is="ticked")), "ticked") == {str(mark): 1}
    assert shares(prepare(frame(c=repeated({"UK": 97, None: 3}))), "c") == {"UK": 1}


@pytest.mark.parametrize("separator", [";", ", ", "|"])
def test_ticks_in_one_cell_get_a_column_each(rng, separator):
    options, ticks = np.array(["Bike", "Bus", "Car (own, or hired)"]), rng.random((N, 3)) < 0.5
    table = frame(
        travel=[separator.join(options[row]) or None for row in ticks], green=ticks[:, 0] * 1
    )
    model = kl.fit(table)
    found = estimates(model.query("travel_Bus"))["yes"]
    assert found == pytest.approx(ticks[:, 1].mean(), abs=0.005)
    assert (model.fuse(table.drop("green"), "green")["green"] == table["green"]).mean() > 0.98


def test_donors_hand_on_their_ticks(rng):
    donors = frame(
        x=rng.integers(0, 2, 300),
        travel=rng.choice(["Bike", "Bus", "Bike;Bus"], 300),
        box=["Yes", None, None] * 100,
        flag=[True, None, None] * 100,
    )
    matched = kl.fit(donors).match(donors.select("x"), donors)
    assert matched["travel"].equals(donors["travel"].gather(matched["donor"]))
    assert (set(matched["box"]), set(matched["flag"])) == ({"Yes", "No"}, {True, False})


def test_a_comma_in_a_label_is_no_list():
    labels = ["Yes", "Yes, often", "Yes, sometimes", "No", "No, never", "Black, not Hispanic"]
    assert column_of(prepare(frame(x=labels * 20)), "x").size == 6


def test_a_question_that_was_not_asked_is_never_filled_in(rng, tmp_path):
    tenure, age = rng.choice(["own", "rent"], N), rng.integers(18, 80, N)
    rent = blanked(rng.normal(800, 90, N).round(), (tenure == "own") | (rng.random(N) < 0.05))
    landlord = blanked(rng.choice(["council", "private"], N), tenure == "own")
    table = frame(tenure=tenure, age=age, rent=rent, landlord=landlord)
    kl.fit(table).save(tmp_path / "m")
    model = kl.load(tmp_path / "m")
    assert model.mean("rent").to_polars()["estimate"][0] == pytest.approx(rent.mean(), rel=0.01)
    assert model.codebook.tables[0].missing == {"rent": rent.filter(tenure == "rent").null_count()}
    fused = model.fuse(table, ["rent", "landlord"])
    assert fused.filter(tenure="own")["rent_fused"].is_null().all()
    assert fused.filter(tenure="rent")["rent_fused"].is_null().mean() < 0.01
    drawn = model.fuse(table.select("tenure").to_pandas())
    assert (drawn["landlord"].isna() == (tenure == "own")).mean() > 0.99


def test_those_who_were_not_asked_have_no_figure(rng):
    tenure, age = rng.choice(["own", "rent"], N), rng.integers(0, 80, N)
    rent = blanked(rng.normal(800, 90, N).round(), tenure == "own")
    pay = blanked(rng.normal(2000, 300, N).round(), age < 16)
    landlord = blanked(rng.choice(["council", "private"], N), tenure == "own")
    model = kl.fit(frame(tenure=tenure, age=age, rent=rent, pay=pay, landlord=landlord))
    assert set(model.mean("rent", by="landlord").to_polars()["landlord"]) == {"council", "private"}
    means, totals = (ask("rent", by="tenure").to_polars() for ask in (model.mean, model.total))
    assert means["tenure"].to_list() == ["rent"]
    assert means["estimate"][0] == pytest.approx(rent.mean(), rel=0.01)
    assert totals["estimate"].sum() == pytest.approx(rent.sum(), rel=0.01)
    medians = model.quantile("pay", 0.5, by="age", groups={"age": [10, 40]}).to_polars()
    assert medians["estimate"].to_list() == pytest.approx([2000, 2000], rel=0.03)
    with pytest.raises(kl.QuestionError, match="was not asked"):
        model.mean("rent", {"tenure": "own"})
    predicted = model.predict(pl.DataFrame({"tenure": ["own", "rent"]}), "rent")["rent_mean"]
    assert predicted.to_list() == [None, pytest.approx(rent.mean(), rel=0.01)]


def test_a_chain_of_filters(rng):
    aware, tried, repeat = rng.random((3, N)) < 0.6
    words = np.array(["no", "yes"])
    table = frame(
        aware=words[aware * 1],
        tried=blanked(words[tried * 1], ~aware),
        repeat=blanked(words[repeat * 1], ~(aware & tried)),
    )
    found = kl.fit(table).query("repeat", {"tried": "yes"}).to_polars().filter(repeat="yes")
    truth, asked = repeat[aware & tried].mean(), (aware & tried).sum()
    assert found["estimate"][0] == pytest.approx(truth, abs=0.005)
    width = found["likely_high"][0] - found["likely_low"][0]
    assert width == pytest.approx(3.92 * np.sqrt(truth * (1 - truth) / asked), rel=0.15)


def test_a_question_asked_from_some_age_and_one_with_scattered_gaps(rng):
    age = rng.integers(0, 90, N)
    votes = blanked(rng.choice(list("ab"), N), age < 17)
    pets = blanked(rng.choice(list("ab"), N), rng.random(N) < age / 150)
    prepared = prepare(frame(age=age, votes=votes, pets=pets))
    assert shares(prepared, "votes")["not asked"] == pytest.approx((age < 17).mean())
    assert column_of(prepared, "pets").labels == ("a", "b")


def test_a_heap_at_the_greatest_age_is_a_top_code(rng):
    age = rng.integers(18, 96, 4000)
    donors = frame(age=age.clip(max=80), frail=rng.random(4000) < np.where(age >= 80, 0.6, 0.1))
    recipients = frame(age=rng.integers(18, 96, 4000), x=rng.integers(0, 2, 4000))
    model = kl.fit({"d": donors, "r": recipients}, population="r")
    fused = model.fuse(recipients.select("age"), "frail")
    assert fused.filter(pl.col("age") > 80)["frail"].mean() == pytest.approx(0.6, abs=0.07)
    assert fused["frail"].dtype == pl.Boolean
    assert model.fuse(frame(frail=[0, 1]), "x").height == 2


@pytest.mark.parametrize(
    "counts",
    [
        {"Partial": 200, "Total": 300},
        {"None": 5120, "Partial": 3307, "Total": 6140},
        {"Solo": 41, "Duo": 35, "Ensemble": 120},
        {"All ages": 410, "Teen": 300, "Adult": 252},
    ],
)
def test_a_name_alone_drops_no_row(counts, tmp_path):
    frame(kind=list(counts), n=list(counts.values())).write_csv(tmp_path / "t.csv")
    assert size(prepare(Table(tmp_path / "t.csv", count="n"))) == sum(counts.values())


REGIONS = {"Northeast": 57_609, "Midwest": 68_985, "South": 126_266, "West": 78_589}
ENGLISH = {"North": 15_550_213, "Midlands": 10_830_811, "East": 6_335_074, "South": 23_773_950}
STATES = {"a": 31_007, "b": 26_602, "c": 40_311, "d": 28_674, "e": 52_001, "f": 41_130, "g": 33_135}


@pytest.mark.parametrize(
    ("totals", "parts"),
    [
        ({"United States": 331_450}, REGIONS),
        ({"United States": 331}, {"Northeast": 58, "Midwest": 69, "South": 126, "West": 79}),
        ({"All": 334_763}, REGIONS),
        ({"England": 56_490_048}, ENGLISH | {"Wales": 3_107_494}),
        ({"Both countries": 59_597_542, "England": 56_490_048}, ENGLISH | {"Wales": 3_107_494}),
        ({"Nation": 252_860, "East": 57_609, "Mid": 68_985, "West": 126_266}, STATES),
    ],
)
def test_a_total_is_known_by_its_arithmetic(totals, parts):
    counts = totals | parts
    assert size(mended(frame(area=list(counts), n=list(counts.values())), count="n")) == sum(
        parts.values()
    )


def test_a_total_over_suppressed_cells():
    table = frame(
        area=repeated(dict.fromkeys("abc", 4)),
        job=["Everything", "x", "y", "z"] * 3,
        n=["1873", "912", "640", "321", "2210", "1500", "c", "707", "955", "402", "300", "253"],
    )
    options = pasted(refusal(Table(table, count="n")))[0]
    assert size(prepare(Table(table, count="n", **options))) == 1873 + 2207 + 955


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("weight", [None, "w"])
def test_a_row_of_sums_among_records_is_not_a_record(rng, first, weight):
    table = frame(
        sex=rng.choice(["f", "m"], 200),
        pay=rng.lognormal(7, 1, 200).round(2),
        w=rng.integers(50, 200, 200),
    )
    sums = table.select(sex=pl.lit(None, pl.String), pay=pl.sum("pay"), w=pl.sum("w"))
    assert size(mended(pl.concat([sums, table] if first else [table, sums]), weight=weight)) == 200


def test_none_among_bands_is_zero_and_units_are_respected():
    visits = column_of(prepare(frame(x=["5+", "None", "1-2", "3-4"] * 5)), "x")
    assert visits.labels == ("None", "1-2", "3-4", "5+")
    assert meeting(visits, "<3").tolist() == [1, 1, 0, 0]
    labels = ("Less than a week", "1-2 weeks", "3-6 months", "6 months to 1 year", "2+ years")
    waits = column_of(prepare(frame(x=labels * 5)), "x")
    assert waits.labels == labels
    assert meeting(waits, "<3 months").tolist() == [1, 1, 0, 0, 0]
    assert meeting(waits, ">=6 months").tolist() == [0, 0, 0, 1, 1]
    with pytest.raises(kl.KeylessError):
        meeting(waits, "<3")


def survey(rng, name, labels, tie=1):
    age = rng.integers(0, 3, N)
    chosen = np.where(rng.random(N) < 0.5, age * tie % 3, rng.integers(0, 3, N))
    return frame(age=age, **{name: np.array(labels)[chosen]})


def test_one_question_under_two_names_is_joined(rng):
    first = survey(rng, "marital", ["never married", "married", "widowed"])
    second = survey(rng, "MaritalStatus", ["NeverMarried", "Married", "Widowed"])
    assert prepare([first, second]).codebook.names == ("age", "marital")
    assert len(prepare([first, Table(second, as_is="MaritalStatus")]).codebook.names) == 3
    for other in (
        survey(rng, "MaritalStatus", ["NeverMarried", "Married", "Widowed"], tie=2),
        second.rename({"MaritalStatus": "mother_marital"}),
    ):
        prepared = prepare([first, other])
        assert (len(prepared.codebook.names), kinds(prepared)) == (3, {"same_question"})


def test_a_doubtful_pair_gets_its_recode_and_no_confident_figure(rng):
    first = survey(rng, "home_type", ["own", "rent", "occupy without rent"])
    second = survey(rng, "HomeOwn", ["Own", "Rent", "Other"])
    model = kl.fit([first, second])
    found = model.query("HomeOwn", {"home_type": "rent"}).to_polars()
    assert (found["likely_low"] <= found["bound_low"]).all()
    assert (found["likely_high"] >= found["bound_high"]).all()
    note = notes_of(model).replace("'?'", "'Other'")
    assert len(prepare([Table(first, **pasted(note)[0]), second]).codebook.names) == 2


def test_monthly_against_yearly_income_stops(rng):
    monthly, yearly = (
        frame(sex=rng.integers(0, 2, N), income=rng.lognormal(7.5, 0.9, N) * k) for k in (1, 12)
    )
    for options in pasted(refusal([monthly, yearly], population="table1")):
        prepare([monthly, Table(yearly, **options)], population="table1")
    prepare([monthly, monthly.with_columns(pl.col("income") * 2)], population="table1")


@pytest.mark.parametrize("population", [False, True])
def test_a_group_with_no_row_is_extrapolated(rng, population):
    everyone = frame(region=rng.choice(["n", "s"], N), sex=rng.choice(["f", "m"], N))
    asked = everyone.filter((pl.col("region") == "s") | (pl.col("sex") == "f"))
    asked = asked.with_columns(
        y=rng.random(len(asked)) < 0.3 + 0.3 * (asked["region"] == "n").to_numpy()
    )
    model = (
        kl.fit({"all": everyone, "asked": asked}, population="all") if population else kl.fit(asked)
    )
    answer = model.query("y", {"region": "n", "sex": "m"})
    assert "extrapolated" in {note.kind for note in answer.notes}
    assert answer.to_polars()["bound_low"].max() < 0.001
    assert not model.query("y", {"region": "s", "sex": "m"}).notes


def test_init_names_the_row_of_a_negative_weight(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    long = "How satisfied are you with the service that you received?"
    table = frame(wt=[*rng.random(6), -1, *rng.random(93)], **{long: rng.integers(1, 4, 100)})
    table.write_csv("poll.csv")
    assert main(["init", "poll.csv"]) == 0
    text = (tmp_path / "study.toml").read_text()
    assert '# weight = "wt"' in text
    assert "row 7" in text.replace("\n#   ", " ")
    assert "satisfied_service_received" in prepare("study.toml").codebook.names


@pytest.mark.parametrize(
    ("code", "label"), [("Age (3) Code", "Age (3)"), ("AGE", "Age"), ("age", "age_label")]
)
def test_the_remedy_for_a_code_and_its_label_works(rng, code, label):
    census = frame(**{code: [1, 2, 3], label: PYRAMID["Age"], "n": PYRAMID["M"]})
    people = frame(age=rng.integers(0, 90, 500), x=rng.integers(0, 2, 500))
    tables = {"census": Table(census, count="n"), "people": people}
    tables["census"] = tables["census"].replace(**pasted(refusal(tables, population="census"))[0])
    assert prepare(tables, population="census").codebook.tables[0].columns[label] == "age"


def test_a_table_with_titles_flags_a_median_and_footnotes(tmp_path):
    (tmp_path / "t.csv").write_text(
        '"People by age 1"\n\n"Age","2023","2024"\n"All ages","9,050","9,650"\n'
        '"0 to 17 years","2,000","2,100 p"\n"18 to 64 years","6,000","6,050"\n'
        '"65 years and older","1,050","1,500 e"\n,"Years",\n"Median age","41.0","40.9"\n\n'
        'Footnotes:\n1,"The category "Men+", which, as ever, includes boys."\n'
    )
    prepared = prepare(Table(tmp_path / "t.csv", count="2024"))
    assert list(shares(prepared, "Age").values()) == pytest.approx(PYRAMID["M"].to_numpy() / 9650)


@pytest.mark.parametrize(
    ("file", "count", "column", "condition", "share"),
    [
        ("ons_england_age.csv", "Observation", "Age (6 categories)", "16-24", 0.106),
        ("statcan_1710000501.csv", "2025", "Age group 3 6", "0-4", 0.0449),
        ("pyramid_usa_2019.csv", {"sex": ["M", "F"]}, "Age", ">=65", 0.162),
        ("eurostat_demo_pjan.csv", "Value", "SEX", "Males", 217_069_355 / 444_802_830),
    ],
)
def test_published_counts_as_downloaded(shared_data, file, count, column, condition, share):
    path = shared_data / "published" / file
    assert pasted(refusal(path))[0] == {"count": count}
    prepared = prepare(Table(path, count=count))
    found = meeting(column_of(prepared, column), condition) @ list(
        shares(prepared, column).values()
    )
    assert found == pytest.approx(share, rel=0.004)


def test_published_flags_as_downloaded(shared_data):
    prepared = prepare(shared_data / "published" / "eurostat_tps00001.tsv")
    mean = column_of(prepared, "2008").means @ list(shares(prepared, "2008").values())
    assert mean == pytest.approx(48.0e6, abs=0.05e6)


@pytest.mark.parametrize(
    "labels",
    [
        ("Strongly disagree", "Disagree", "Neither agree nor disagree", "Agree", "Strongly agree"),
        ("Poor", "Fair", "Good", "Very good", "Excellent", "Don't know"),
        ("never", "rarely", "sometimes", "often", "always"),
        ("Very dissatisfied", "Somewhat dissatisfied", "Somewhat satisfied", "Very satisfied"),
        ("Not at all likely", "Not very likely", "Somewhat likely", "Extremely likely"),
    ],
)
def test_usual_scales_come_in_their_order(labels):
    column = column_of(prepare(frame(x=sorted(labels) * 9)), "x")
    assert column.labels == labels
    expected = [place >= 2 and "know" not in label for place, label in enumerate(labels)]
    assert meeting(column, f">={labels[2]}").tolist() == expected


def test_options_take_patterns_and_removed_rows_are_counted():
    table = frame(q1=list("ab-b"), q2=["b", "a", "?", None], z=[1, 2, 3, 4], w=[1, 1, 1, 0])
    options = {
        "levels": {"q*": ["b", "a"]},
        "missing": {"q*": "-", "q2": "?"},
        "keep_missing": "q?",
    }
    prepared = prepare(Table(table, columns="Q*", weight="w", where={"z": ">1"}, **options))
    assert [c.labels for c in prepared.codebook.columns] == [("b", "a", "missing")] * 2
    assert "1 of 4 rows do not meet where" in notes_of(prepared)
    assert "1 of 3 rows have a weight of zero" in notes_of(prepared)
    assert "no such column" in refusal(Table(table, missing={"r*": 9}))


def test_a_labelled_scale_keeps_its_question_and_has_a_mean(rng, tmp_path):
    import pyreadstat

    codes, pay = rng.choice([1, 2, 3, 9], 900), rng.lognormal(size=900)
    pyreadstat.write_sav(
        frame(q1=codes * 1.0, pay=pay * codes).to_pandas(),
        tmp_path / "t.sav",
        column_labels={"q1": "How was it?"},
        variable_value_labels={"q1": {1: "schlecht", 2: "mittel", 3: "gut", 9: "Don't know"}},
    )
    kl.fit(tmp_path / "t.sav").save(tmp_path / "m")
    model = kl.load(tmp_path / "m")
    for given, kept in [
        (None, codes < 9),
        ({"q1": ["mittel", "gut"]}, np.isin(codes, [2, 3])),
        ({"pay": ">1.7"}, (codes < 9) & (pay * codes > 1.7)),
    ]:
        found = model.mean("q1", given).to_polars()["estimate"][0]
        assert found == pytest.approx(codes[kept].mean(), abs=0.06)
    assert "q1: How was it?" in repr(model)
    assert set(model.sample(50, given={"q1": "gut"})["q1"]) == {"gut"}
