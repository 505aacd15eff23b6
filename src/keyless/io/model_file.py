"""The model file: a zip of one JSON manifest and one block of numbers."""

import json
import zipfile
import zlib
from dataclasses import asdict
from graphlib import CycleError
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from keyless._util.atomic import PathLike, replacing
from keyless.codebook import Codebook
from keyless.core.network import Conditional, Network, Term
from keyless.core.provenance import (
    Banding,
    Bridge,
    Crosstabs,
    NonCoverage,
    Origin,
    Provenance,
    Response,
)
from keyless.core.rows import Floats
from keyless.errors import KeylessError

FORMAT = 1
MOST_BYTES = 4 << 30

_MANIFEST, _NUMBERS = "model.json", "numbers.f8"
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, CycleError, NotImplementedError, RuntimeError,
    LookupError, ValueError, TypeError, AttributeError, OverflowError,
)  # fmt: skip


def save(codebook: Codebook, network: Network, provenance: Provenance, path: PathLike) -> None:
    """Write a model. The same model always gives the same bytes."""
    blocks: list[bytes] = []
    used = 0

    def reference(array: Floats) -> dict[str, Any]:
        nonlocal used
        blocks.append(array.astype("<f8").tobytes())
        used += array.size
        return {"$start": used - array.size, "$shape": array.shape}

    manifest = {
        "format": FORMAT,
        "codebook": codebook.to_json(),
        "network": [[asdict(term) for term in node.terms] for node in network.conditionals],
        "provenance": asdict(provenance),
    }
    text = json.dumps(manifest, default=reference, allow_nan=False)
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, content in ((_MANIFEST, text.encode()), (_NUMBERS, b"".join(blocks))):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)


def load(path: PathLike) -> tuple[Codebook, Network, Provenance]:
    """Read a model, checking that its parts fit together."""
    try:
        with Path(path).expanduser().open("rb") as file:
            return _read(zipfile.ZipFile(file), path)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise KeylessError(
            f"Cannot read the model {path}: {error.strerror}. Give a file that `keyless fit` wrote."
        ) from error
    except (OSError, *_DAMAGE) as error:
        raise KeylessError(
            f"{path} is not a keyless model, or is damaged ({error}). "
            "Copy it afresh, or make it again with `keyless fit`."
        ) from error


def _read(archive: zipfile.ZipFile, path: PathLike) -> tuple[Codebook, Network, Provenance]:
    if sum(entry.file_size for entry in archive.infolist()) > MOST_BYTES:
        raise ValueError(f"it unpacks to more than {MOST_BYTES >> 30} GiB")
    text = archive.read(_MANIFEST)
    if (found := json.loads(text)["format"]) != FORMAT:
        raise KeylessError(
            f"{path} has format {found!r}, and this release reads format {FORMAT}. Upgrade keyless."
        )
    numbers = np.frombuffer(archive.read(_NUMBERS), "<f8").astype(np.float64)
    if not (np.isfinite(numbers) & (numbers >= 0)).all():
        raise ValueError("it holds numbers that cannot be shares")

    def restored(entry: dict[str, Any]) -> Any:
        if entry.keys() != {"$start", "$shape"}:
            return entry
        return numbers[entry["$start"] :][: prod(entry["$shape"])].reshape(entry["$shape"])

    manifest = json.loads(text, object_hook=restored)
    codebook = Codebook.from_json(manifest["codebook"])
    nodes = (
        Conditional(tuple(Term(tuple(term["parents"]), term["values"]) for term in terms))
        for terms in manifest["network"]
    )
    network, provenance = Network(tuple(nodes)), _provenance(manifest["provenance"])
    _check(codebook, network, provenance)
    return codebook, network, provenance


def _provenance(stored: dict[str, Any]) -> Provenance:
    def origin(entry: dict[str, Any]) -> Origin:
        for name in ("tables", "columns", "given"):
            entry[name] = tuple(entry[name])
        for name in ("inflation", "hidden"):
            entry[name] = {int(column): value for column, value in entry[name].items()}
        for name, kind in (("responses", Response), ("bandings", Banding)):
            entry[name] = {int(column): kind(**value) for column, value in entry[name].items()}
        gaps = (
            NonCoverage(tuple(g["children"]), tuple(g["columns"]), g["known"])
            for g in entry["gaps"]
        )
        entry["gaps"] = tuple(gaps)
        return Origin(**entry)

    def tally(entry: dict[str, Any]) -> Crosstabs:
        entry["classes"] = map(tuple, entry["classes"])
        for name in ("columns", "margins", "classes"):
            entry[name] = tuple(entry[name])
        return Crosstabs(**entry)

    return Provenance(
        {name: tuple(columns) for name, columns in stored["tables"].items()},
        tuple(map(origin, stored["origins"])),
        tuple(
            Bridge(b["table"], b["size"], tuple(map(tuple, b["pairs"]))) for b in stored["bridges"]
        ),
        stored["settings"],
        {name: tally(entry) for name, entry in stored["tallies"].items()},
    )


def _check(codebook: Codebook, network: Network, provenance: Provenance) -> None:
    """Compiled code trusts these shapes, so a file must not be able to break them."""
    sizes = codebook.sizes
    if network.sizes != sizes or 0 in sizes or len(network.order) != len(sizes):
        raise ValueError("its network and its columns differ")
    for child, node in enumerate(network.conditionals):
        for term in node.terms:
            shape = tuple(sizes[column] for column in (*term.parents, child))
            if term.values.shape != shape or list(term.parents) != sorted(set(term.parents)):
                raise ValueError(f"a table of {codebook.names[child]!r} has the wrong shape")
    if provenance.tables and sorted(provenance.origin_of) != list(range(len(sizes))):
        raise ValueError("it does not say which table each column came from")
    for name, tally in provenance.tallies.items():
        width = sum(max(classes) + 1 for classes in tally.classes)
        parts = zip(tally.columns, tally.margins, tally.classes, strict=True)
        if tally.pairs.shape != (width, width) or not all(
            c in provenance.held[name]
            and margin.shape == (len(classes),) == (sizes[c],)
            and set(classes) == set(range(max(classes) + 1))
            for c, margin, classes in parts
        ):
            raise ValueError(f"the counts of {name!r} do not fit its columns")
