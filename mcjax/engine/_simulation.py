"""A process that has been traced and checked, and is ready to run."""

import copy
import functools
from collections.abc import Sequence
from typing import Any

import jax

from mcjax import backends
from mcjax._util import checks, prng
from mcjax.backends import Array, BackendName, Choice, Executable
from mcjax.core import Method, Problem, Process
from mcjax.engine import _recording
from mcjax.engine._arguments import as_process, check_envelopes
from mcjax.engine._recorders import Envelopes, Recorders, peaks_of
from mcjax.engine._runs import Stepper
from mcjax.engine._staging import Staged, stage
from mcjax.engine.diagnostics import _warnings
from mcjax.engine.results import _provenance
from mcjax.engine.results._fingerprint import Identity, identify

_SURELY_FITS = 2**30  # bytes


class Simulation:
    """All that is known of a call of `simulate` before its runs and steps are.

    It must be used in the precision in which it was made.
    """

    def __init__(
        self,
        problem: Problem | Process,
        method: Method | None,
        key: jax.Array,
        envelopes: Envelopes | None,
        recorders: Recorders | None = None,
    ) -> None:
        self.process = as_process(problem, method)
        self.key = prng.check(key)
        self.envelopes = check_envelopes(envelopes)
        self.recorders = peaks_of(self.envelopes) | dict(recorders or {})
        self.precision: Any = jax.dtypes.canonicalize_dtype(float).name
        self.staged = self._stage()
        self.program = self.staged.program
        self._check_intermediates()

    @functools.cached_property
    def shared(self) -> list[Array]:
        """The values that all runs read. No derivative passes through them."""
        arguments = self.staged.arguments
        if self.staged.is_traced:
            arguments = jax.lax.stop_gradient(arguments)
        return list(backends.preparation(self.program.prepare)(arguments))

    @functools.cached_property
    def identity(self) -> Identity:
        libraries = {name: v for name, v in _provenance.versions().items() if name != "processor"}
        traced_arguments = sum(map(checks.is_traced, self.staged.arguments))
        tracer = libraries, self.staged.is_traced, traced_arguments
        return identify(self.process, self.key, self.staged.as_written, self.shared, tracer)

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """What a result records of the call. A traced one keeps its identity apart."""
        known = _provenance.settings(self.process)
        return known if self.staged.is_traced else known | self.identity.as_settings()

    @functools.cached_property
    def missing_values(self) -> str:
        """Where a table that the runs read holds NaN; empty if none does."""
        return _warnings.missing_values(self.program, self.shared)

    def cautions(self, steps: int) -> list[str]:
        """What to warn of before so many steps are taken."""
        found = _warnings.cautions(self.process, self.staged, steps, self._stage)
        if self.missing_values and not _warnings.handles_nan(self.program):
            consequence = "A run that meets it counts as diverged: drop or fill such entries."
            found.append(f"{self.missing_values}. {consequence}")
        return found

    def bytes_per_run(self, observations: int) -> int:
        """The memory that one run takes in a result with so many observations."""
        observation = _recording.observed_bytes(self.program)
        return observations * observation + 2 * sum(var.nbytes for var in self.staged.carry.state)

    def choose(self, backend: BackendName, runs: int, steps: int, threads: int) -> Choice:
        return backends.choose(backend, self.program, self.staged.arguments, runs, steps, threads)

    def recording_in_loop(self, edges: Sequence[int]) -> "Simulation":
        """A twin whose step observes the runs at these edges. Only the original has an identity."""
        twin = copy.copy(self)
        twin.staged = _recording.in_loop(self.staged, edges)
        twin.program = twin.staged.program
        vars(twin).pop("shared", None)
        return twin

    def stepper(self, executable: Executable) -> Stepper:
        """What starts and advances runs in a plain call, `executable.width` at a time."""
        return Stepper(executable, self.staged.layout, executable.share(self.shared))

    def _stage(self) -> Staged:
        return stage(self.process, self.key, self.recorders)

    def _check_intermediates(self) -> None:
        for equation in (e for block in self.program.blocks for e in block.walk()):
            for var in equation.outputs:
                if var.nbytes > _SURELY_FITS:
                    checks.fits_in_memory(
                        f"The array of shape {var.shape} from {equation.origin.line}",
                        var.nbytes,
                        "Check its axes for a broadcast that was not meant, or take it in pieces.",
                    )
