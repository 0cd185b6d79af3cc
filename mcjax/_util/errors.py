"""What mcjax raises and warns."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


class InputError(ValueError):
    """An argument or a file cannot be used. The message names the cause and the remedy.

    It is a `ValueError`. The commands print the message and exit with status 2.

    Examples:
        >>> import mcjax
        >>> try:
        ...     mcjax.schedules.harmonic(a=-1, k0=10)
        ... except mcjax.InputError as error:
        ...     print(error)
        a must be a finite number above 0; got -1.
    """


class TooLargeError(InputError):
    """An exact analysis would take too long or too much memory."""


class SimulationWarning(UserWarning):
    """The work goes ahead, but its numbers may not mean what was intended.

    Runs that diverge cause one, for example.

    Examples:
        To stop at the first, as a script that makes a paper's numbers should:

        >>> import mcjax, warnings
        >>> warnings.simplefilter("error", mcjax.SimulationWarning)
    """


def warn(message: str) -> None:
    """Warn at the line of the user's code that called into mcjax."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, SimulationWarning, stacklevel=level)


@contextmanager
def quiet() -> Iterator[None]:
    """Suppress mcjax's warnings, for work that has been warned of already."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SimulationWarning)
        yield
