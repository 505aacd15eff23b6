"""Types, names, failures and passwords in DuckDB and PostgreSQL."""

import logging
import shlex
import sys
import tomllib
import traceback
import zipfile
from datetime import time, timedelta
from pathlib import Path
from urllib.parse import quote

import polars as pl
import pytest
from engine_cases import assert_same_rows, chain
from scale_servers import PASSWORD

import keyless as kl
from keyless.cli import main

ROWS = chain(500, 3)
ENCODED = quote(PASSWORD, safe="")
TYPED = """
    CREATE TYPE size AS ENUM ('small', 'large', 'huge');
    CREATE SCHEMA "Shop";
    CREATE VIEW "Shop".typed AS SELECT
        CAST(CASE WHEN i % 3 = 0 THEN 'large' ELSE 'small' END AS size) AS size,
        CAST(i * 0.25 AS DECIMAL(8, 2)) AS price, CAST(i % 4 AS SMALLINT) AS kids,
        TIME '08:30' + (i % 5) * INTERVAL '1 hour' AS opens, (i % 6) * INTERVAL '1 day' AS wait,
        CASE WHEN i % 2 = 0 THEN '' ELSE ' a' END AS note, ARRAY[i] AS list
    FROM generate_series(0, 59) AS numbers(i)
"""


@pytest.fixture(params=["duckdb", "postgres"])
def in_database(request):
    return request.getfixturevalue(f"in_{request.param}")


def refusal(table):
    with pytest.raises(kl.KeylessError) as caught:
        kl.fit({"t": table})
    return "".join(traceback.format_exception(caught.value))


def assert_typed(source):
    rows = [
        (
            "small" if i % 3 else "large",
            i / 4,
            i % 4,
            time(8 + i % 5, 30),
            timedelta(i % 6),
            " a" * (i % 2),
        )
        for i in range(60)
    ]
    frame = pl.DataFrame(rows, ["size", "price", "kids", "opens", "wait", "note"], orient="row")
    frame = frame.cast({"size": pl.Enum(["small", "large", "huge"])})
    assert_same_rows(kl.Table(source, table="shop.TYPED"), frame)


def test_duckdb_types_while_this_process_has_the_file_open(duckdb, tmp_path):
    with duckdb.connect(tmp_path / "store.db") as connection:
        connection.execute(TYPED)
        assert_typed(tmp_path / "store.db")


def test_postgres_types(postgres, postgres_url):
    postgres.execute(TYPED)
    assert_typed(postgres_url)


def test_a_missing_table_is_refused_with_the_nearest_name(in_database):
    table = in_database(ROWS)
    message = refusal(table.replace(table=table.table + "s"))
    assert "has no table" in message and f"Did you mean {table.table!r}" in message
    assert "Name its table with table" in refusal(table.replace(table=None))
    assert "sheet and encoding are for files" in refusal(table.replace(sheet=1))


def test_an_empty_table_is_refused(in_database):
    assert "It has no rows" in refusal(in_database(ROWS.clear()))


def test_a_fit_takes_few_queries_and_moves_only_groups(in_database, caplog):
    caplog.set_level(logging.DEBUG, "keyless")
    kl.fit(in_database(chain(20_000, 3)))
    moved = [record.args[0] for record in caplog.records if record.msg.startswith("A query")]
    assert moved == [1, 3 * 4 + 1, 4**3]


def test_a_study_file_names_a_duckdb_table_and_leaves_it_unchanged(in_duckdb, tmp_path):
    table = in_duckdb(ROWS)
    before = table.source.read_bytes()
    study = tmp_path / "study.toml"
    study.write_text(f"[tables.t]\nsource = 'main.duckdb'\ntable = '''{table.table}'''")
    assert kl.fit(study).edges == kl.fit(ROWS).edges
    assert table.source.read_bytes() == before


def test_a_damaged_duckdb_file_is_refused(in_duckdb):
    table = in_duckdb(ROWS)
    table.source.write_bytes(table.source.read_bytes()[:5000])
    assert "DuckDB cannot read" in refusal(table)


def test_postgres_is_only_read(postgres, postgres_url):
    postgres.execute("CREATE SEQUENCE s; CREATE VIEW writes AS SELECT nextval('s') AS n")
    assert "read-only transaction" in refusal(kl.Table(postgres_url, table="writes"))


@pytest.mark.parametrize("way", ["encoded", "pasted", "parameter", "environment"])
def test_a_password_reaches_no_model_or_log(in_postgres, way, monkeypatch, caplog, tmp_path):
    table = in_postgres(ROWS)
    bare = table.source.replace(f":{ENCODED}", "")
    monkeypatch.setenv("PGPASSWORD", PASSWORD if way == "environment" else "other")
    urls = {
        "encoded": table.source,
        "pasted": table.source.replace(ENCODED, PASSWORD).replace("://", "+psycopg2://"),
        "parameter": f"{bare}?password={ENCODED}",
        "environment": bare,
    }
    caplog.set_level(logging.DEBUG)
    model = kl.fit(table.replace(source=urls[way]))
    model.save(tmp_path / "m.keyless")
    with zipfile.ZipFile(tmp_path / "m.keyless") as saved:
        stored = b"".join(map(saved.read, saved.namelist()))
    assert "w0rd" not in f"{model} {table} {caplog.text} {stored}"


@pytest.mark.parametrize("wrong", ["s3cret", "x@s3cret", "x/s3cret#", "s3cret%zz", "1?s3cret"])
def test_a_wrong_password_is_refused_and_not_shown(postgres_url, wrong):
    message = refusal(kl.Table(postgres_url.replace(ENCODED, wrong), table="t"))
    assert "password authentication failed" in message
    assert "s3cret" not in message


def test_other_refusals_do_not_show_the_password(postgres_url):
    message = refusal(kl.Table(f"{postgres_url}?nonsense", table="t"))
    assert "URL cannot be read" in message and "w0rd" not in message
    for table in (None, "t"):
        message = refusal(kl.Table(postgres_url.replace("postgresql", "mysql"), table=table))
        assert "postgresql:// URL" in message and "w0rd" not in message


def test_a_lost_connection_leaves_no_model(postgres, postgres_url, tmp_path, capsys):
    view = "SELECT pg_terminate_backend(pg_backend_pid()) AS a FROM generate_series(1, 9)"
    postgres.execute(f"CREATE VIEW hangs_up AS {view}")
    status = main(["fit", postgres_url, "--table", "hangs_up", "-o", str(tmp_path / "m.keyless")])
    shown = capsys.readouterr().err
    assert status and "connection to PostgreSQL was lost" in shown
    assert "w0rd" not in shown
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("extra", "module"), [("duckdb", "duck"), ("postgresql", "postgres")])
def test_without_an_extra_the_error_gives_the_install_command(extra, module, monkeypatch, tmp_path):
    monkeypatch.delitem(sys.modules, f"keyless.io.sql.{module}", raising=False)
    for driver in ("duckdb", "psycopg"):
        monkeypatch.setitem(sys.modules, driver, None)
    (file := tmp_path / "shop.duckdb").write_bytes(b"checksumDUCK@" + bytes(100))
    source = file if extra == "duckdb" else f"postgresql:///shop?host={tmp_path}"
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    command = refusal(kl.Table(source, table="t")).partition("pip install ")[2]
    assert shlex.split(command) == project["optional-dependencies"][extra]


def test_a_wide_table_is_read(in_database):
    frame = chain(200, 100)
    assert_same_rows(in_database(frame), frame)
