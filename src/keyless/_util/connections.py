"""Telling a connection string from a path, since any part of one may be a password."""

import re
from collections.abc import Iterable
from pathlib import PurePath

# A path keeps only one slash of a URL's two.
_URL = re.compile(r"(?i)(?:^|=)\s*[a-z][\w+:]+:(?://|[/\\].*[@=])|^[^\s/\\:]{2,}:.*@", re.DOTALL)
_KEY = r"(?:host|hostaddr|port|user|sslmode|server|database|driver|uid|dsn)\s*="
# One pair such as `host=a` may be a folder of a partitioned table.
_PAIRS = re.compile(
    rf"(?is)(?:^|[\s;?&])(?:(?:ssl)?password|pwd|dbname)\s*=|^\s*service\s*=[^/]*$"
    rf"|^\s*{_KEY}.*[\s;]\w+\s*="
)


def is_connection(source: object) -> bool:
    """Whether a source is a URL or a string of key=value pairs, and so must never be shown."""
    return isinstance(source, str | PurePath) and any(
        pattern.search(str(source)) for pattern in (_URL, _PAIRS)
    )


def is_postgresql(source: str) -> bool:
    if re.match(r"(?i)\s*postgres(ql)?(\+\w+)?://", source):
        return True
    return bool(re.match(r"\s*\w+\s*=", source) and _PAIRS.search(source))


def without_connections(message: str, arguments: Iterable[str]) -> str:
    """Take out of a message each argument that is a connection string, however it is quoted."""
    for argument in filter(is_connection, arguments):
        value = argument.partition("=")[2] if argument.startswith("-") else argument
        for form in (value, str(PurePath(value))):
            for quoted in (form, repr(form)[1:-1]):
                message = message.replace(quoted, "<connection string>")
    return message
