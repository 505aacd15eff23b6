"""A spinner that names the current step of a long command."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from keyless._util.display import InertStream, inert
from keyless._util.progress import log


class _Relay(logging.Handler):
    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__()
        self.show = show

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            self.show(inert(record.getMessage()))
        else:
            print(inert(record.getMessage()), file=sys.stderr)


def screen() -> TextIO:
    """Return standard error itself, since a spinner or a bar is drawn with escape codes."""
    stream: object = sys.stderr
    return stream.stream if isinstance(stream, InertStream) else sys.stderr


@contextmanager
def working(message: str) -> Iterator[None]:
    """Show progress on standard error while the block runs, if that is a terminal."""
    if not screen().isatty():
        yield
        return
    from rich.console import Console
    from rich.text import Text

    with Console(file=screen()).status(Text(inert(message))) as status:
        relay = _Relay(lambda step: status.update(Text(step)))
        log.addHandler(relay)
        log.setLevel(logging.INFO)
        try:
            yield
        finally:
            log.removeHandler(relay)
