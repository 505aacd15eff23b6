"""Writing a file so that it appears whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from keyless.errors import FileError, KeylessError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds.

    `inputs` are the files that the job reads; writing over one of them is refused.
    """
    target = Path(path).expanduser().resolve()
    if target.exists() and any(Path(p).exists() and target.samefile(p) for p in inputs):
        raise FileError(f"{path} is an input of this job. Choose another output file.")
    if not target.parent.is_dir():
        raise FileError(f"Cannot write {path}: its folder does not exist. Create it first.")
    scratch = target.with_name(f".{uuid4().hex}{''.join(target.suffixes[-2:])}")
    try:
        try:
            yield scratch
        except KeylessError as error:
            _require_room(scratch)
            # The writer knew the file only by its scratch name.
            error.args = (str(error).replace(str(scratch), str(path)),)
            raise
        _require_room(scratch)
        if target.is_file():
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)
    except OSError as error:
        raise FileError(
            f"Cannot write {path}: {error.strerror or error}. Choose another output file."
        ) from error
    finally:
        scratch.unlink(missing_ok=True)


def _require_room(file: Path) -> None:
    """Raise the OSError of a disk that is full, which ReadStat hides or ignores.

    A file that was cut short cannot take one byte more.
    """
    if file.is_file():
        with file.open("ab", buffering=0) as end:
            size = end.tell()
            end.write(b"\0")
            end.truncate(size)
