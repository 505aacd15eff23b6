"""The `keyless` command. Its modules import the library only when a command runs."""

import gc
import io
import os
import sys
from importlib import import_module

from cyclopts import App

from keyless._util.version import VERSION
from keyless.errors import KeylessError

# Each command is the function of that name in the module beside it.
_COMMANDS = {
    "demo": "demo",
    "init": "fit",
    "fit": "fit",
    "query": "query",
    "predict": "rows",
    "fuse": "rows",
    "sample": "rows",
    "validate": "validate",
    "report": "report",
    "export": "export",
}


def build_app() -> App:
    app = App(
        name="keyless",
        help="Ask questions across tables that share columns but no keys.",
        version=VERSION,
        help_format="plaintext",
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for place, (name, module) in enumerate(_COMMANDS.items()):
        app.command(getattr(import_module(f"keyless.cli.{module}"), name), sort_key=place)
    return app


def main(arguments: list[str] | None = None) -> int:
    """Run one command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()(arguments)
    except BrokenPipeError:
        # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeylessError as error:
        print(f"keyless: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("keyless: stopped.", file=sys.stderr)
        return 130
    return 0


def run() -> int:
    """Run the process's own command line."""
    # Imports leave little garbage, and looking for it during them and at exit is slow.
    gc.set_threshold(50_000)
    try:
        return main()
    finally:
        gc.freeze()
