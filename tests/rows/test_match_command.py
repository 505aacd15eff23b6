import polars as pl
import pytest
from test_match import DONORS, ROWS, model

from keyless.cli import main
from keyless.rows import incoming

GIVERS = DONORS.drop("basket")[:700]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(incoming, "_BATCH_CELLS", 5000)
    model().save("m.keyless")
    ROWS.cast({"id": int}).write_csv("rows.csv")
    GIVERS.write_csv("donors.csv")


def run(options):
    return main(f"match m.keyless rows.csv donors.csv {options}".split())


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--copies 2 --exact sex --id id", {"copies": 2, "exact": "sex", "id": "id"}),
        ("--constrained --rank income", {"constrained": True, "rank": "income"}),
    ],
)
def test_streamed_rows_equal_those_made_at_once(flags, options, capsys):
    assert run(f"-o out.parquet {flags}") == 0
    assert pl.read_parquet("out.parquet").equals(model().match(ROWS, GIVERS, **options))
    assert "Effective number of donors" in capsys.readouterr().out


def test_a_refusal_counts_the_whole_file_and_writes_nothing(capsys, tmp_path):
    assert run("-o out.csv --exact sex --donor-where sex=male") == 1
    assert f"sex 'female' ({(ROWS['sex'] == 'female').sum():,})" in capsys.readouterr().err
    assert not (tmp_path / "out.csv").exists()


def test_the_donors_are_not_written_over():
    assert run("-o donors.csv") == 1
    assert pl.read_csv("donors.csv").equals(GIVERS)
