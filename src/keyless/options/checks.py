"""Checks on single values that calls take."""

from numbers import Integral

from keyless.errors import OptionError


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise OptionError(f"{name} is {value!r}. Give a whole number, {least} or more.")
    return int(value)
