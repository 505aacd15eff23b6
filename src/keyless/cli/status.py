"""A spinner that names the current step of a long command."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from keyless._util.progress import log


class _Relay(logging.Handler):
    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__()
        self.show = show

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            self.show(record.getMessage())
        else:
            print(record.getMessage(), file=sys.stderr)


@contextmanager
def working(message: str) -> Iterator[None]:
    """Show progress on standard error while the block runs, if that is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(message)) as status:
        relay = _Relay(lambda step: status.update(Text(step)))
        log.addHandler(relay)
        log.setLevel(logging.INFO)
        try:
            yield
        finally:
            log.removeHandler(relay)
