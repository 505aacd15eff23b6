"""Telling whoever watches what a long job is doing. Steps are logged at the INFO level."""

import logging

log = logging.getLogger("keyless")


def stage(message: str) -> None:
    """Report the step that starts now. The command shows it beside a spinner."""
    log.info(message)
