"""Telling whoever watches what a long job is doing. The library itself prints nothing."""

import logging

log = logging.getLogger("keyless")


def stage(message: str) -> None:
    """Report the step that starts now. The command shows it beside a spinner."""
    log.info(message)
