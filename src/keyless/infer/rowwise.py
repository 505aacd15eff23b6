"""Probabilities and draws for many rows, each given its own evidence."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from keyless._util.threads import parallel_map
from keyless.core.network import Network
from keyless.core.rows import MISSING, Codes, Floats, Indices, Rows
from keyless.infer.by_value import posterior_by_value
from keyless.infer.duplicates import fingerprints, unique_rows
from keyless.infer.exact import Attempt, add_tables, draw_ancestors, relevant, table_shape
from keyless.infer.importance import Sampler, too_large_to_sum
from keyless.infer.packed import Packed, packed
from keyless.infer.rng import streams, uniforms
from keyless.kernels.eliminate import DONE, TOO_DEAR
from keyless.kernels.forward import complete

# Multiplications that one row's exact answer may take; more for a plain network.
_POSTERIOR_BUDGET = 3e5
_DRAW_BUDGET = 3e4
_PLAIN_FACTOR = 100
# Particles for one row, as powers of two.
_POSTERIOR_BITS = 8
_DRAW_BITS = 5
_MOST_BITS = 15


def posterior(
    network: Network, targets: Sequence[int], rows: Rows, *, effort: float | None = None
) -> Floats:
    """Return each row's P(targets | its cells), (rows, *target sizes); zeros if it is impossible.

    `effort` caps the multiplications for all rows together; past it, rows are sampled.
    Without it, a row's answer does not depend on the other rows.
    """
    shape = table_shape(network, targets, len(rows))
    if not network.goes_by_level([*targets, *rows.columns]):
        return posterior_by_value(network, {c: network.partition(c) for c in targets}, rows)[0]
    network = network.by_level
    pack = packed(network).with_bands(rows.bands)
    cells, inverse = _cases(network, pack, targets, rows)
    tables = np.zeros((cells.shape[1], prod(shape)))
    usual = _POSTERIOR_BUDGET * (_PLAIN_FACTOR if pack.plain else 1)
    budget = usual if effort is None else effort / max(1, len(tables))

    def answer(part: slice) -> None:
        codes = _spread(network, rows.columns, cells[:, part])
        attempt = add_tables(pack, targets, codes, np.ones(codes.shape[1]), tables[part], budget)
        dear = np.flatnonzero(attempt.outcomes == TOO_DEAR)
        if len(dear):
            sampler = _sampler(network, pack, codes, attempt, dear, fingerprints(codes[:, dear]))
            sampler = replace(sampler, counted=too_large_to_sum(network, targets))
            bits, enough = _POSTERIOR_BITS, 2.0**_POSTERIOR_BITS / 2
            if effort is not None:
                bits = int(np.clip(np.log2(budget / sampler.work().mean() + 1), 1, _MOST_BITS))
                enough = 0.5
            for found in sampler.enough(bits, enough, _MOST_BITS):
                tables[part][dear[found.rows]] = sampler.tables(found, targets)

    parallel_map(answer, _parts(network, len(tables)))
    return tables.take(inverse, axis=0).reshape(len(rows), *shape)


def _cases(
    network: Network, pack: Packed, targets: Sequence[int], rows: Rows
) -> tuple[Codes, Indices]:
    """Return the rows that differ in cells that bear on the targets, and which each row is."""
    levels = pack.nodes["levels"][list(rows.columns)]
    cells, inverse = unique_rows(rows.codes, levels)
    for part in _parts(network, cells.shape[1]):
        matters = relevant(pack, targets, _spread(network, rows.columns, cells[:, part]))
        cells[:, part][~matters[list(rows.columns)]] = MISSING
    cases, places = unique_rows(cells, levels)
    return cases, places[inverse]


def draw_levels(
    network: Network,
    columns: Sequence[int],
    rows: Rows,
    seed: int,
    *,
    keys: Indices | None = None,
    compact: bool = False,
) -> Codes:
    """Draw from a network that goes by level, as `draws.draw` describes, as (columns, rows)."""
    bare = packed(network)
    pack = bare.with_bands(rows.bands)
    row_keys = np.arange(len(rows)) if keys is None else keys
    ancestry = network.ancestry(columns)
    wanted = np.array([column for column in network.order if column in ancestry], np.int64)
    is_byte = compact and max(network.sizes) < 2**7
    drawn: Codes = np.empty((len(columns), len(rows)), "i1" if is_byte else "i2")
    arrays = bare.nodes, bare.factors, bare.axes, bare.values, bare.cumulative

    def fill(part: slice) -> None:
        codes = _spread(network, rows.columns, rows.codes[:, part])
        bits = streams(seed, row_keys[part])
        impossible = _condition(network, pack, wanted, codes, bits)
        held = codes[:, impossible]
        codes[:, impossible] = 0
        scratch = np.empty(256, np.int64), np.empty(max(4096, 8 * max(network.sizes)))
        complete(*arrays, wanted[codes.min(axis=1)[wanted] < 0], codes, bits, *scratch)
        codes[:, impossible] = np.where(held < bare.nodes["levels"][:-1, None], held, MISSING)
        for place, column in enumerate(columns):
            drawn[place, part] = codes[column]

    parallel_map(fill, _parts(network, len(rows)))
    return drawn


def needs_particles(network: Network, rows: Rows) -> bool:
    """Whether drawing every column exactly is too dear for some of the rows."""
    pack, codes = packed(network).with_bands(rows.bands), _spread(network, rows.columns, rows.codes)
    attempt = _exactly(pack, np.array(network.order), codes, np.arange(len(rows)))
    return bool((attempt.outcomes == TOO_DEAR).any())


def _exactly(pack: Packed, wanted: Indices, codes: Codes, bits: Indices) -> Attempt:
    budget = _DRAW_BUDGET * (_PLAIN_FACTOR if pack.plain else 1)
    return draw_ancestors(pack, wanted, codes, bits, budget)


def _condition(
    network: Network, pack: Packed, wanted: Indices, codes: Codes, bits: Indices
) -> Indices:
    """Draw the cells that have evidence at or below them, and return the impossible rows."""
    if _upstream_and_complete(network, pack, codes):
        return np.empty(0, np.int64)
    attempt = _exactly(pack, wanted, codes, bits)
    dear = np.flatnonzero(attempt.outcomes == TOO_DEAR)
    if len(dear):
        sampler = _sampler(network, pack, codes, attempt, dear, streams(1, bits[dear]))
        for found in sampler.enough(_DRAW_BITS, 2.0**_DRAW_BITS / 3, _MOST_BITS):
            running = found.weights.cumsum(axis=1)
            point = uniforms(2, sampler.streams[found.rows]) * running[:, -1]
            (possible,) = running[:, -1].nonzero()
            chosen = possible * running.shape[1] + (running <= point[:, None]).sum(axis=1)[possible]
            codes[:, dear[found.rows[possible]]] = found.codes[:, chosen]
            attempt.outcomes[dear[found.rows[possible]]] = DONE
    return np.flatnonzero(attempt.outcomes != DONE)


def _upstream_and_complete(network: Network, pack: Packed, codes: Codes) -> bool:
    """Whether all rows hold levels of the same columns and their ancestors, none ruled out."""
    highest = codes.max(axis=1)
    above = list(network.ancestry(np.flatnonzero(highest >= 0).tolist()))
    nodes = pack.nodes[above]
    levels = (codes.min(axis=1)[above] >= 0) & (highest[above] < nodes["levels"])
    return bool((levels & ~nodes["has_zeros"]).all())


def _sampler(
    network: Network, pack: Packed, codes: Codes, attempt: Attempt, rows: Indices, bits: Indices
) -> Sampler:
    return Sampler(network, pack, codes.take(rows, axis=1), attempt.kept.take(rows, axis=1), bits)


def _spread(network: Network, columns: Sequence[int], held: Codes) -> Codes:
    """Return codes with a row for every column of the network."""
    codes = np.full((len(network.sizes), held.shape[1]), MISSING, np.int16)
    codes[list(columns)] = held
    return codes


def _parts(network: Network, rows: int) -> list[slice]:
    """Cut rows into enough parts to share among threads, each small enough for the cache."""
    length = max(512, min(-(-rows // 4), 2**20 // len(network.sizes)))
    return [slice(start, start + length) for start in range(0, rows, length)]
