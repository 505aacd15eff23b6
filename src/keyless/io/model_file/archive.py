"""Writing and reading the zip archive."""

import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from keyless._util.atomic import PathLike, replacing
from keyless.codebook import Codebook
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.core.rows import Floats
from keyless.errors import FileError
from keyless.io.model_file import format1
from keyless.io.model_file.arrays import FLOAT, ArrayBlock
from keyless.io.model_file.checks import check
from keyless.io.model_file.conversion import arrays_in, restored, stored
from keyless.io.model_file.format1_dependence import dependence_of
from keyless.io.model_file.schema import FORMAT, Manifest

Parts = tuple[Codebook, Network, Provenance]

MOST_BYTES = 4 << 30
# A manifest is parsed whole before anything is known of it, so a small file may hold only so much.
MOST_MANIFEST_BYTES, SMALL_MANIFEST_BYTES, MOST_MANIFEST_RATIO = 256 << 20, 16 << 20, 100

_MANIFEST, _NUMBERS = "model.json", "numbers.f8"
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, msgspec.MsgspecError,
    LookupError, ValueError, TypeError, AttributeError, OverflowError,
)  # fmt: skip


class _Header(msgspec.Struct):
    """What the manifest of every format has."""

    format: int


def save(codebook: Codebook, network: Network, provenance: Provenance, path: PathLike) -> None:
    """Write a model. The same model always gives the same bytes."""
    block = ArrayBlock()
    records = Manifest(2, *stored((codebook, network, provenance), block))
    # Reading it back gives each value the schema's type, and no file is written that cannot open.
    manifest = msgspec.json.decode(msgspec.json.encode(records), type=Manifest)
    floats = block.floats()
    _parts(manifest, floats)
    members = {_MANIFEST: msgspec.json.encode(manifest), _NUMBERS: floats.tobytes()}
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)


def load(path: PathLike) -> Parts:
    """Read a model of any released format, checking that its parts fit together."""
    try:
        file = Path(path).expanduser()
        with zipfile.ZipFile(file) as archive:
            limit = max(SMALL_MANIFEST_BYTES, MOST_MANIFEST_RATIO * file.stat().st_size)
            text = _member(archive, _MANIFEST, min(limit, MOST_MANIFEST_BYTES))
            found = msgspec.json.decode(text, type=_Header).format
            if found > FORMAT:
                raise FileError(
                    f"{path} has format {found}, and this release reads formats up to {FORMAT}. "
                    "Upgrade keyless."
                )
            return _read(archive, text, is_format_1=found == 1)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise FileError(
            f"Cannot read the model {path}: {error.strerror}. Give a file that `keyless fit` wrote."
        ) from error
    except _DAMAGE as error:
        raise FileError(
            f"{path} is not a keyless model, or is damaged ({error}). "
            "Copy it afresh, or make it again with `keyless fit`."
        ) from error


def _read(archive: zipfile.ZipFile, text: bytes, is_format_1: bool) -> Parts:
    appended = ArrayBlock(archive.getinfo(_NUMBERS).file_size // FLOAT.itemsize)
    if is_format_1:
        written = msgspec.json.decode(text)
        manifest, apart = format1.migrated(written, appended), format1.correlations(written)
    else:
        manifest, apart = msgspec.json.decode(text, type=Manifest), {}
    if sum(array.size for array in arrays_in([manifest, apart])) != appended.size:
        raise ValueError(f"{_NUMBERS} is not the size that {_MANIFEST} gives it")
    numbers = np.frombuffer(_member(archive, _NUMBERS, MOST_BYTES), FLOAT)
    block = np.concatenate([numbers, appended.floats()], dtype=np.float64)
    if not is_format_1:
        return _parts(manifest, block)
    format1.mark_rules(manifest, block)
    codebook, network, provenance = _parts(manifest, block)
    dependence = dependence_of(provenance, restored(apart, block), written["provenance"]["bridges"])
    return codebook, network, replace(provenance, dependence=dependence)


def _member(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    """Unpack no more than the member says that it holds, which only deflate can promise."""
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is not packed by deflate")
    if entry.file_size > limit:
        raise ValueError(f"{name} unpacks to {entry.file_size:,} bytes, and the limit is {limit:,}")
    with archive.open(entry) as member:
        return member.read(entry.file_size)


def _parts(manifest: Manifest, block: Floats) -> Parts:
    records = manifest.codebook, manifest.network, manifest.provenance
    codebook, network, provenance = restored(records, block)
    check(codebook, network, provenance)
    return codebook, replace(network, scales=codebook.scales), provenance
