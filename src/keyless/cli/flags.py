"""The flags of `fit` and `init`, made from the declared options, and reading them."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

from cyclopts import Parameter

from keyless.errors import OptionError, suggest
from keyless.options import FIT_OPTIONS, TABLE_OPTIONS, Table
from keyless.options.forms import Conditions
from keyless.options.option import Option, read_flag
from keyless.options.words import split

Command = TypeVar("Command", bound=Callable[..., None])


def with_flags(names: Iterable[str]) -> Callable[[Command], Command]:
    """Give a command a flag for each of some options, which it takes as `**flags`."""

    def add(command: Any) -> Any:
        signature = inspect.signature(command)
        *own, _ = signature.parameters.values()
        added = list(map(_parameter, names))
        command.__signature__ = signature.replace(parameters=[*own, *added])
        command.__annotations__ |= {flag.name: flag.annotation for flag in added}
        return command

    return add


def _parameter(name: str) -> inspect.Parameter:
    option, of_table = (FIT_OPTIONS | TABLE_OPTIONS)[name], name in TABLE_OPTIONS
    start = ("TABLE:" if option.form.by_column else "TABLE=") if of_table else ""
    settings = Parameter(
        help=f"{start}{option.form.spelling}\n{option.help}",
        group="Tables" if of_table else "Fit",
        negative=(),
        show_default=False,
    )
    kind = tuple[str, ...] if of_table or option.form.repeats else str | None
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None if kind == str | None else (),
        annotation=Annotated[kind, settings],
    )


def fit_options(studied: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return a study's options of the fit, with those among the flags set over them."""
    options = dict(studied)
    for name, option in FIT_OPTIONS.items():
        if (texts := flags.get(name)) not in (None, ()):
            value = option.read([texts] if isinstance(texts, str) else texts)
            options[name] = _over(options.get(name), value)
    return options


def apply_options(tables: Mapping[str, Table], **flags: Any) -> dict[str, Table]:
    """Return the tables, with the options of tables among the flags set on them."""
    changes: dict[str, dict[str, Any]] = {name: {} for name in tables}
    for option in TABLE_OPTIONS.values():
        addressed = [_addressed(option, text, list(tables)) for text in flags.get(option.name, ())]
        for name, table in tables.items():
            if texts := [text for names, text in addressed if name in names]:
                changes[name][option.name] = _over(getattr(table, option.name), option.read(texts))
    return {name: table.replace(**changes[name]) for name, table in tables.items()}


def _over(earlier: Any, value: Any) -> Any:
    """A flag replaces what a study says of the same column, and leaves the other columns."""
    return earlier | value if isinstance(earlier, dict) and isinstance(value, dict) else value


def _addressed(option: Option[Any, Any], text: str, names: list[str]) -> tuple[list[str], str]:
    """Return the tables that a value is for, and the rest of it."""
    marks = ":." if option.form.by_column else "="
    for name in sorted(names, key=len, reverse=True):
        if text.startswith(tuple(name + mark for mark in marks)):
            return [name], text[len(name) + 1 :]
    name, *rest = split(split(text, "=")[0] if option.form.by_column else text, marks[0])
    if rest:
        raise OptionError(
            f"{option.flag} names the table {name!r}, and there is none. {suggest(name, names)}",
            option=option.name,
        )
    return names, text


def conditions(texts: Sequence[str]) -> dict[str, object]:
    """Read each `--given COLUMN=CONDITION`. A column that is repeated gets a list."""
    form = Conditions()
    form.spelling = "COLUMN=LABEL, or a range such as 'age>=30'"
    return dict(read_flag("--given", form, texts))
