"""Declaring an option once, for the call, its help, the command and the study file."""

import inspect
import reprlib
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, Generic, TypeVar, dataclass_transform, get_args

from keyless.errors import OptionError, suggest
from keyless.options.forms import Form, MisfitError

Given = TypeVar("Given")
Held = TypeVar("Held")
Owner = TypeVar("Owner")


class Option(Generic[Given, Held]):
    """A field of a `declared` class. Callers pass a `Given`, which is checked and kept as a `Held`.

    Attributes:
        help: One line, which has to suit Python and the command alike.
        example: A sound value, shown in help and in refusals.
    """

    def __init__(self, form: Form, help: str, example: Any) -> None:
        self.form, self.help, self.example = form, help, example

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.flag = name, f"--{name.replace('_', '-')}"

    def __get__(self, instance: object, owner: type | None = None) -> Held:
        # A dataclass asks the class for the default of its argument.
        held: Any = None if instance is None else vars(instance)[self.name]
        return held  # type: ignore[no-any-return]

    def __set__(self, instance: object, value: Given) -> None:
        vars(instance)[self.name] = self.check(value)

    def check(self, value: object, show: Callable[[Any], str] = repr) -> Any:
        """Return a value as it is held. `show` writes the example in a refusal."""
        try:
            return self.form.absent() if value is None else self.form.check(self.name, value)
        except MisfitError as misfit:
            found, example = reprlib.repr(misfit.value), show(self.example)
            message = (
                f"{self.name} must be {self.form.wanted}, such as {example}, not {found}."
                if misfit.column is None
                else f"{self.name} has {found} for {misfit.column!r}. Write it as in {example}."
            )
            raise OptionError(message, option=self.name, column=misfit.column) from None

    def read(self, texts: Sequence[str]) -> Any:
        """Return the value that the texts of its flags spell."""
        return read_flag(self.flag, self.form, texts)


def read_flag(flag: str, form: Form, texts: Sequence[str]) -> Any:
    try:
        return form.read(texts)
    except ValueError:
        raise OptionError(
            f"Cannot read {flag} {', '.join(map(repr, texts))}. Write it as {form.spelling}.",
            option=flag.removeprefix("--").replace("-", "_"),
        ) from None


def options_of(owner: type) -> dict[str, Option[Any, Any]]:
    return {name: held for name, held in vars(owner).items() if isinstance(held, Option)}


def unknown_option(subject: str, name: str, known: Iterable[str]) -> OptionError:
    return OptionError(f"{subject} has no option {name!r}. {suggest(name, known)}", option=name)


@dataclass_transform(eq_default=False)
def declared(subject: str) -> Callable[[type[Owner]], type[Owner]]:
    """Make a dataclass of `Option`s, whose signature and help list them.

    Its docstring must end in an `Args` section. `subject` names it in refusals.
    """

    def declare(owner: Any) -> Any:
        options = options_of(owner)
        assign = dataclass(owner, eq=False, repr=False).__init__

        @wraps(assign)
        def initialise(self: object, *arguments: Any, **given: Any) -> None:
            for name in given:
                if name not in owner.__dataclass_fields__:
                    raise unknown_option(subject, name, options)
            assign(self, *arguments, **given)

        for name in options:
            assign.__annotations__[name] = get_args(inspect.get_annotations(owner)[name])[0]
        owner.__init__ = initialise
        lines = (f"{name}: {o.help} Example: {o.example!r}" for name, o in options.items())
        entries = (
            textwrap.fill(line, 92, initial_indent=" " * 4, subsequent_indent=" " * 8)
            for line in lines
        )
        owner.__doc__ = "\n".join([inspect.cleandoc(owner.__doc__), *entries])
        return owner

    return declare
