"""Time, memory and traffic of a fit in each engine, against a GROUP BY of all its columns.

    python benchmarks/scale.py files 1e6 1e7 1e8
    python benchmarks/scale.py duckdb|postgresql|spark 1e6 1e7

The table has 20 columns, and nearly every row is distinct. With `--columns 6`, few are.
Each measurement runs in a new process, after a small fit that compiles and imports.
"""

import argparse
import logging
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import numpy as np
import polars as pl
import scale_servers

import keyless as kl

PART_ROWS = 1_000_000
# polars holds all the groups of its GROUP BY in memory.
MOST_GROUPED_ROWS = 30_000_000


def part(rows, seed):
    """Ten columns of labels, eight of whole numbers and two of amounts, dependent in a tree."""
    random = np.random.default_rng(seed)
    levels = [random.integers(0, 5, rows, np.int8)]
    for place in range(1, 20):
        noise = random.integers(0, 5, rows, np.int8)
        levels.append(np.where(random.random(rows) < 0.4, levels[place // 2], noise))
    labels = pl.Series(["north", "south", "east", "west", "centre"])
    columns = [labels.gather(codes) for codes in levels[:10]]
    columns += [codes.astype(np.int32) for codes in levels[10:18]]
    columns += [np.exp(random.normal(codes / 3 + 3)).round(2) for codes in levels[18:]]
    return pl.DataFrame({f"v{place:02}": values for place, values in enumerate(columns)})


def store(engine, rows, columns, folder, url):
    for number, start in enumerate(range(0, rows, PART_ROWS)):
        frame = part(min(PART_ROWS, rows - start), number)[:, :columns]
        frame.write_parquet(folder / f"{number:04}.parquet")
    if engine == "duckdb":
        import duckdb

        with duckdb.connect(folder / "shop.duckdb") as connection:
            connection.execute("CREATE TABLE t AS FROM read_parquet(?)", [f"{folder}/*.parquet"])
    if engine == "postgresql":
        import psycopg

        kinds = {pl.String: "text", pl.Int32: "int", pl.Float64: "float8"}
        with psycopg.connect(url, autocommit=True) as connection:
            typed = ", ".join(f"{name} {kinds[kind]}" for name, kind in frame.schema.items())
            connection.execute(f"CREATE TABLE t ({typed})")
            for path in sorted(folder.glob("*.parquet")):
                scale_servers.copy_in(connection, "t", pl.read_parquet(path))
            connection.execute("VACUUM ANALYZE t")


def opened(engine, folder, url, stack):
    """Return the table, and a function that groups it by all its columns inside the engine."""
    names = list(pl.read_parquet_schema(folder / "0000.parquet"))
    query = f"SELECT max(n) FROM (SELECT count(*) n FROM t GROUP BY {', '.join(names)}) g"
    if engine == "files":
        groups = pl.scan_parquet(folder).group_by(names).len().select(pl.max("len"))
        return folder, lambda: groups.collect(engine="streaming")
    if engine == "duckdb":
        import duckdb

        import_module("keyless.io.sql.duck")
        path = folder / "shop.duckdb"
        return kl.Table(path, table="t"), lambda: duckdb.connect(path, True).sql(query).fetchall()
    if engine == "postgresql":
        import psycopg

        connection = stack.enter_context(psycopg.connect(url, autocommit=True))
        connection.execute("SET work_mem = '64MB'; SET jit = off")  # As keyless sets them.
        return kl.Table(url, table="t"), lambda: connection.execute(query)
    session = stack.enter_context(scale_servers.spark("local[2]", {"spark.driver.memory": "4g"}))
    frame = session.read.parquet(str(folder))
    frame.createTempView("t")
    frame.limit(20_000).groupBy(names).count().count()
    return frame, lambda: session.sql(query).collect()


class Traffic(logging.Handler):
    queries = rows = 0

    def emit(self, record):
        if record.msg.startswith("A query"):
            self.queries += 1
            self.rows += record.args[0]


def machine_seconds():
    """The processor time of the whole machine, which includes the engine's own processes."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / 100


def measure(task, engine, folder, url):
    kl.fit(kl.Table(part(100_000, 0), weight="v19"))
    logger, traffic = logging.getLogger("keyless"), Traffic()
    logger.addHandler(traffic)
    logger.setLevel(logging.DEBUG)
    with ExitStack() as stack:
        table, group_by = opened(engine, folder, url, stack)
        clocks = time.perf_counter, time.process_time, machine_seconds
        before = [clock() for clock in clocks]
        kl.fit({"t": table}) if task == "fit" else group_by()
        wall, own, machine = (clock() - start for clock, start in zip(clocks, before, strict=True))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return wall, own, machine, peak, traffic.queries, traffic.rows


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("engine", choices=["files", "duckdb", "postgresql", "spark"])
    parser.add_argument("rows", nargs="+", type=lambda text: int(float(text)))
    parser.add_argument("--columns", type=int, default=20)
    options = parser.parse_args()
    engine = options.engine
    print(
        "| engine | rows | fit, s | own CPU, s | all CPU, s | peak, GB | queries | rows moved "
        "| GROUP BY, s | its CPU, s | ratio |"
    )
    for rows in options.rows:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="keyless-scale-")))
            url = stack.enter_context(scale_servers.postgres()) if engine == "postgresql" else None
            apart(store, engine, rows, options.columns, folder, url)
            wall, own, machine, peak, queries, moved = apart(measure, "fit", engine, folder, url)
            scan = cpu = float("nan")
            if engine != "files" or options.columns < 10 or rows <= MOST_GROUPED_ROWS:
                scan, _, cpu, *_ = apart(measure, "group", engine, folder, url)
        print(
            f"| {engine} | {rows:,} | {wall:.1f} | {own:.1f} | {machine:.1f} | {peak:.2f} "
            f"| {queries} | {moved:,} | {scan:.1f} | {cpu:.1f} | {wall / scan:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
