"""Connection strings are parsed as libpq parses them. Nothing here connects."""

import pytest
from engine_cases import require


@pytest.fixture
def options():
    require("psycopg", "sqlglot")
    from keyless.io.sql.postgres import _options

    return _options


@pytest.mark.parametrize(
    "source",
    [
        "postgresql://ann:pw@127.0.0.1/shop?application_name=ann@home",
        "postgresql://127.0.0.1:5433/shop?user=ann@home&password=a@b",
        "postgresql://ann:p%40w@[::1]:5433,127.0.0.1:5434/shop@home",
        "postgresql:///shop?host=/tmp&options=-c%20a%3Db:c@d",
        "postgres://ann:p?w#@127.0.0.1",
        r"host=127.0.0.1 dbname = shop password='a b\'@c://'",
    ],
)
def test_what_libpq_reads_is_read_the_same(options, source):
    from psycopg.conninfo import conninfo_to_dict

    assert conninfo_to_dict(source).items() <= options(source).items()


@pytest.mark.parametrize("password", ["a@b", "a/b", "12/b", "a@b/c", "100%", "a@", "a@b:c"])
def test_a_pasted_password_is_never_taken_for_the_host(options, password):
    found = options(f"postgresql://ann:{password}@127.0.0.1:5433/shop?application_name=a@b")
    assert (found["host"], found["dbname"], found["password"]) == ("127.0.0.1", "shop", password)
