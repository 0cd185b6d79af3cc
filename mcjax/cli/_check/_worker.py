"""A process for work that may crash or hang.

A faulty kernel can end its process, and on a GPU it leaves the device unusable to that process.
"""

import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import NamedTuple, Self, TypeVar

from mcjax._util.errors import InputError

Answer = TypeVar("Answer")

_STDOUT = 1
_STDERR = 2


class Crash(Exception):
    """A call raised something other than InputError, ended its process, or never returned."""


class _Child(NamedTuple):
    process: BaseProcess
    connection: Connection


class Worker:
    """Makes calls in one other process, and in a fresh one after a crash."""

    def __init__(self, timeout: float = 120) -> None:
        self._timeout = timeout  # in seconds, for one call
        self._child: _Child | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def call(self, function: Callable[..., Answer], *arguments: object) -> Answer:
        """`function(*arguments)`. Its InputError is raised here; any other failure is a Crash."""
        self._child = self._child or _start()
        process, connection = self._child
        try:
            connection.send((function, arguments))
            if connection.poll(self._timeout):
                answer = connection.recv()
            else:
                answer = Crash(f"There was no answer within {self._timeout:g} s.")
        except (EOFError, ConnectionError):
            process.join()
            answer = Crash(_cause_of_death(process))
        if isinstance(answer, Crash):
            self._stop()
        if isinstance(answer, Crash | InputError):
            raise answer
        return answer

    def _stop(self) -> None:
        if self._child is not None:
            self._child.process.kill()
            self._child.process.join()
            self._child.connection.close()
            self._child = None


def _start() -> _Child:
    context = multiprocessing.get_context("spawn")  # JAX's threads do not survive a fork
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    return _Child(process, ours)


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    os.dup2(_STDERR, _STDOUT)  # what a driver prints is no result
    while True:
        function, arguments = connection.recv()
        try:
            answer = function(*arguments)
        except InputError as error:
            answer = error
        except Exception as error:
            traceback.print_exc()
            answer = Crash(f"{type(error).__name__}: {error}")
        connection.send(answer)


def _cause_of_death(process: BaseProcess) -> str:
    status = process.exitcode
    if status is not None and status < 0:
        return f"The process died of signal {-status} ({signal.strsignal(-status)})."
    return f"The process ended with status {status}."
