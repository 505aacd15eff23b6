import shutil
from itertools import count

import polars as pl
import pytest
import scale_servers
from engine_cases import require

import keyless as kl
from keyless.io import large, stream

NUMBERS = count()
POSTGRES_TYPES = {
    pl.String: "text", pl.Int64: "bigint", pl.Float64: "float8", pl.Float32: "real",
    pl.Boolean: "boolean", pl.Date: "date", pl.Datetime: "timestamp",
}  # fmt: skip


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


@pytest.fixture(scope="package")
def postgres_url():
    require("psycopg", "sqlglot", program=scale_servers.postgres_programs())
    with scale_servers.postgres() as url:
        yield url


@pytest.fixture
def postgres(postgres_url):
    import psycopg

    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection


@pytest.fixture(scope="package")
def spark():
    require("pyspark", "sqlglot", program=shutil.which("java"))
    with scale_servers.spark("local[2]") as session:
        yield session


@pytest.fixture
def duckdb():
    require("duckdb", "sqlglot")
    import duckdb

    return duckdb


@pytest.fixture
def few_distinct_rows(monkeypatch):
    monkeypatch.setattr(large, "MOST_DISTINCT_ROWS", 4000)


@pytest.fixture
def in_files(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "MOST_HELD_CELLS", 0)

    def store(frame):
        monkeypatch.setattr(stream, "BATCH_CELLS", max(3 * len(frame), 100))
        (folder := tmp_path / f"parts{next(NUMBERS)}").mkdir()
        for place, part in enumerate(frame.reverse().iter_slices(len(frame) // 2 + 1)):
            part.write_parquet(folder / f"{place}.parquet")
        return kl.Table(folder)

    return store


@pytest.fixture
def in_duckdb(duckdb, tmp_path):
    def store(frame):
        name = f'it\'s "my" table.{next(NUMBERS)}'
        with duckdb.connect(tmp_path / "main.duckdb") as connection:
            connection.register("given", frame.to_arrow())
            connection.execute(f"CREATE TABLE {quoted(name)} AS FROM given")
        return kl.Table(tmp_path / "main.duckdb", table=name)

    return store


@pytest.fixture
def in_postgres(postgres, postgres_url):
    def store(frame):
        name = f'it\'s "my" table.{next(NUMBERS)}'
        kinds = [f"{quoted(n)} {POSTGRES_TYPES[t.base_type()]}" for n, t in frame.schema.items()]
        postgres.execute(f"CREATE TABLE {quoted(name)} ({', '.join(kinds)})")
        scale_servers.copy_in(postgres, quoted(name), frame)
        return kl.Table(postgres_url, table=name)

    return store


@pytest.fixture
def in_spark(spark, tmp_path):
    def store(frame):
        frame.write_parquet(path := tmp_path / f"{next(NUMBERS)}.parquet")
        return kl.Table(spark.read.parquet(str(path)))

    return store


@pytest.fixture(params=["files", "duckdb", "postgres", "spark"])
def stored(request):
    """A function that puts a polars frame in an engine, and returns its `Table`."""
    return request.getfixturevalue(f"in_{request.param}")
