"""The `mcjax` command. It imports JAX only once a command needs it."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from mcjax._util.errors import InputError, SimulationWarning
from mcjax._version import __version__
from mcjax.cli import _commands
from mcjax.cli._output import note

__all__ = ["main"]

_BAD_INPUT = 2
_INTERRUPTED = 130  # as a shell reports SIGINT
_PIPE_CLOSED = 141  # and SIGPIPE


def _application() -> App:
    """The parser of every command."""
    app = App(
        name="mcjax",
        help="Monte Carlo for SGD and SGDA whose samples come from a Markov chain.",
        version=__version__,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for command in _commands.COMMANDS:
        app.command(command)
    return app


def _show_warning(message: Warning | str, *origin: object, **options: object) -> None:
    """Print a warning without the file and line, which mean nothing at a terminal."""
    note(f"warning: {message}")


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command and exit: with 2 on bad input, with 130 on Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may lie outside the locale's alphabet
        sys.stdout.reconfigure(errors="backslashreplace")
    app = _application()
    with warnings.catch_warnings():
        warnings.simplefilter("default", SimulationWarning)
        warnings.showwarning = _show_warning
        try:
            status = app(arguments, exit_on_error=False, print_error=False)
            sys.exit(status or 0)
        except (InputError, CycloptsError) as error:
            note(f"error: {error}")
            sys.exit(_BAD_INPUT)
        except BrokenPipeError:  # the reader, such as `head`, has all that it wants
            # Python flushes stdout once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(_PIPE_CLOSED)
        except OSError as error:
            note(f"error: {error}. Check the path and its permissions.")
            sys.exit(_BAD_INPUT)
        except KeyboardInterrupt:
            note("Interrupted.")
            sys.exit(_INTERRUPTED)
