"""The shipped surveys, and the command that uses them."""

import re
import shlex

import polars as pl
import pytest

import keyless as kl
from keyless.cli import main


def test_the_surveys_are_small_and_agree_on_their_shared_columns():
    paths = kl.demo_tables().values()
    assert sum(path.stat().st_size for path in paths) < 500_000
    for column in ("age", "sex", "education"):
        assert len({frozenset(pl.read_csv(path)[column]) for path in paths}) == 1


def test_the_demo_agrees_with_matching_by_hand_and_its_commands_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    printed = capsys.readouterr().out

    earnings, smoking = (
        pl.read_csv(kl.demo_tables()[name]).with_columns(pl.col("age") // 10)
        for name in ("earnings", "smoking")
    )
    cells = ["age", "sex", "education"]
    matched = earnings.join(smoking.group_by(cells).agg(pl.col("smoker").eq("yes").mean()), cells)
    for group, rows in (("under $10", pl.col("wage") < 10), ("$30 or more", pl.col("wage") >= 30)):
        shown = int(re.search(re.escape(group) + r" +(\d+)%", printed)[1])
        assert shown == pytest.approx(100 * matched.filter(rows)["smoker"].mean(), abs=2)

    commands = re.findall(r"^  keyless (.*)", printed, re.MULTILINE)
    assert [main(shlex.split(command)) for command in commands] == [0] * 4


def test_saving_never_replaces_a_file_of_the_users(tmp_path, capsys):
    folder = tmp_path / "new"
    assert [main(["demo", "--save", str(folder)]) for _ in range(2)] == [0, 0]
    (folder / "health.csv").write_text("mine")
    assert main(["demo", "--save", str(folder)]) == 1
    assert "health.csv exists" in capsys.readouterr().err
    assert (folder / "health.csv").read_text() == "mine"
    assert main(["demo", "--save", str(folder / "health.csv")]) == 1
    assert "Cannot save" in capsys.readouterr().err
