"""No command passes on an escape code or a password."""

import polars as pl
import pytest

from keyless._util.connections import is_connection
from keyless.cli import main

ESCAPE = "\x1b]0;title\x07\x9b31m"


def shown_by(arguments, capsys):
    try:
        status = main(arguments)
    except SystemExit as stop:
        status = stop.code
    return status, "".join(capsys.readouterr())


def test_escape_codes_stay_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    name, file = f"pet{ESCAPE}", f"a{ESCAPE}.parquet"
    pl.DataFrame({"sex": ["f", "m"] * 30, name: [f"cat{ESCAPE}", "dog"] * 30}).write_parquet(file)
    commands = [
        (0, ["fit", file, "-o", "m.keyless"]),
        (0, ["query", "m.keyless", name, "--by", "sex"]),
        (0, ["query", "m.keyless", name, "--format", "csv"]),
        (0, ["validate", "m.keyless"]),
        (0, ["sample", "m.keyless", "-n", "2", "-o", f"{ESCAPE}.csv"]),
        (1, ["fit", f"no{file}", "-o", "n.keyless"]),
        (2, ["validate", "m.keyless", ESCAPE]),
    ]
    for expected, arguments in commands:
        status, shown = shown_by(arguments, capsys)
        assert bool(status) == bool(expected) and shown
        assert not set(shown) & set("\x1b\x07\x9b"), arguments


@pytest.mark.parametrize(
    "source",
    [
        "mysql://ann:s3cret@127.0.0.1/shop",
        "jdbc:mysql://127.0.0.1/shop?password=s3cret",
        "Server=127.0.0.1;Uid=ann;Pwd=s3cret",
        "ann:s3cret@127.0.0.1/shop",
    ],
)
def test_no_command_echoes_a_connection_string(source, tmp_path, capsys):
    out = str(tmp_path / "m.keyless")
    for arguments in (["fit", source, "-o", out], ["validate", source], ["validate", out, source]):
        status, shown = shown_by(arguments, capsys)
        assert status and "s3cret" not in shown, arguments


@pytest.mark.parametrize(
    "path", ["host=a/0.parquet", "user=*/port=1/*", r"C:\a@b\x=1.csv", "a@b.csv"]
)
def test_a_path_is_no_connection_string(path):
    assert not is_connection(path)
