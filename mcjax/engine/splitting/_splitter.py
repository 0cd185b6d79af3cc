"""One deep tail's problem, traced and designed, from which any of its ensembles can be run."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mcjax import backends
from mcjax._util import checks, prng
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, as_float, own_settings, tracing
from mcjax.backends import Array, BackendName, Choice
from mcjax.compiler import Program
from mcjax.core import Method, Problem, Process
from mcjax.engine._arguments import check_threads
from mcjax.engine._descent import Descent
from mcjax.engine._recorders import Envelope
from mcjax.engine._runs import Runs
from mcjax.engine._simulation import Simulation
from mcjax.engine._workers import Workers
from mcjax.engine.splitting import _pilot
from mcjax.engine.splitting._ensembles import ENVELOPE, SIZE, Ensembles, Setup
from mcjax.engine.splitting._pilot import GROUP, Design
from mcjax.engine.splitting._tail import DeepTail, check_size
from mcjax.stats import Passages

Score = Callable[[jax.Array, PyTree], ArrayLike]  # of the step k, as a float, and one run's state

ENSEMBLES = 64
MOST_ENSEMBLES = _pilot.NUMBERS.start
_SHALLOWEST = 1e-5  # ensembles must see further than the plain runs that check them
_LEAST_DEPTH = 1e-100  # the squares of the weights must be floats too
_MOST_STEPS_TO_PASS = 100  # a longer window also gives more passages to count


class Splitter:
    """Takes the arguments of `deep_tail`. Its pilot runs once, when it is first needed."""

    def __init__(
        self,
        problem: Problem | Process,
        method: Method | None,
        *,
        key: jax.Array,
        steps: int,
        envelope: Envelope,
        after: int,
        down_to: float,
        score: Score | None,
        backend: BackendName,
        threads: int | None,
        progress: bool | None,
    ) -> None:
        self._steps = checks.count("steps", steps, most=prng.MOST_STEPS)
        self._after = checks.count("after", after, least=0, most=self._steps - 1)
        self._down_to = checks.real("down_to", down_to, least=_LEAST_DEPTH, below=1)
        self._backend: BackendName = checks.one_of("backend", backend, ["auto", "scan", "fused"])
        self._threads = check_threads(threads)
        self._progress = progress
        checks.function("envelope", envelope, "lambda k: 1 / (k + 100)")
        with _in_float64(), own_settings():
            self.simulation = Simulation(problem, method, key, {ENVELOPE: envelope})
        if self.simulation.staged.is_traced:
            raise InputError("deep_tail resamples on the host: call it outside jit, vmap and grad.")
        self._score = None if score is None else self._of_all_runs(score)
        checks.fits_in_memory(
            f"{GROUP} ensembles of {SIZE:,} runs on each thread",
            self._threads * GROUP * SIZE * self.simulation.bytes_per_run(1),
            "Use fewer threads, or a smaller state.",
        )

    def cautions(self) -> list[str]:
        """Those of `simulate`."""
        with _in_float64(), own_settings():
            return self.simulation.cautions(self._steps)

    def check_size(self, ensembles: int) -> None:
        """Refuse so many ensembles before the pilot has chosen the levels, if they may not fit."""
        check_size(ensembles, _pilot.MOST_LEVELS)

    def run(self, numbers: range) -> DeepTail:
        """The tail that these ensembles give. Each depends only on the key and on its number."""
        self.check_size(len(numbers))
        with _in_float64(), own_settings():
            choice = self.choose(len(numbers))
            design = self._design
            # One batch fills the accelerator, and on a CPU stays in the cache.
            width = GROUP if backends.on_cpu() else max(choice.executable.width // SIZE, GROUP)
            firsts = range(numbers.start, numbers.stop, width)
            run_steps = 2 * SIZE * len(numbers) * self._steps
            workers = Workers(choice.executable.workers, run_steps, self._progress)
            setup = self._setup(choice, workers)
            batches: dict[int, Passages] = {}

            def run_batch(first: int) -> None:
                own = range(first, min(first + width, numbers.stop))
                ensembles = Ensembles(setup, own, design.levels)
                for edge in design.edges:
                    ensembles.split(ensembles.advance(edge))
                batches[first] = ensembles.beside_plain_runs()

            workers.run(run_batch, firsts)
            passages = Passages.pooled([batches[first] for first in firsts])
            return self._tail(numbers, passages, choice)

    @functools.cached_property
    def _design(self) -> Design:
        workers = Workers(1, SIZE * GROUP * self._steps, self._progress, "Finding the pace")
        setup = self._setup(self.choose(ENSEMBLES), workers)
        designs = []
        workers.run(lambda _: designs.append(_pilot.design(setup, self._steps, self._down_to)), [0])
        return designs[0]

    def choose(self, ensembles: int) -> Choice:
        """`auto` answers as for a long job: so shards agree, and scan's stretches do cost more."""
        runs = SIZE * max(ensembles, ENSEMBLES)
        return self.simulation.choose(self._backend, runs, prng.MOST_STEPS, self._threads)

    def _setup(self, choice: Choice, workers: Workers) -> Setup:
        steps_to_pass = min(self._steps - self._after, _MOST_STEPS_TO_PASS)
        return Setup(
            stepper=self.simulation.stepper(choice.executable),
            origin=np.asarray(prng.origin(self.simulation.key)),
            after=self._after,
            score=self._score,
            least_probability=min(self._down_to, _SHALLOWEST) / (100 * steps_to_pass),
            devices=len(backends.devices()),
            stretches=workers.stretches,
        )

    def _of_all_runs(self, score: Score) -> Callable[[Runs], Array]:
        checks.function("score", score, "lambda k, state: state.x @ state.x")
        process = self.simulation.process
        structure = jax.tree.structure(self.simulation.staged.state)

        @jax.jit
        def scores(k: jax.Array, leaves: list[Array]) -> jax.Array:
            states = structure.unflatten(leaves)
            if isinstance(process, Descent):
                states = process.completed(states, in_numpy=False)
            with tracing("The score"):
                found = jax.vmap(lambda state: jnp.asarray(score(as_float(k), state), float))(
                    states
                )
            if found.ndim != 1:
                raise InputError(f"score must give one number; got shape {found.shape[1:]}.")
            return found

        return lambda runs: scores(runs.k, runs.carry.state)

    def _tail(self, numbers: range, passages: Passages, choice: Choice) -> DeepTail:
        simulation = self.simulation
        splitting = {
            "stretches": len(self._design.edges),
            "has_float32_normals": _draws_normals_in_float32(simulation.program),
        }
        return DeepTail(
            ensembles=numbers,
            horizon=self._steps,
            after=self._after,
            down_to=self._down_to,
            backend=choice.name,
            settings=simulation.settings | {"device": choice.executable.device} | splitting,
            passages=passages,
        )


def _draws_normals_in_float32(program: Program) -> bool:
    equations = (equation for block in program.blocks for equation in block.walk())
    return any(
        equation.name == "erf_inv" and equation.outputs[0].dtype == np.float32
        for equation in equations
    )


def _in_float64() -> AbstractContextManager[object]:
    """In float32, normal draws end near 5.4, which is a probability of 1e-7."""
    return jax.enable_x64(backends.widest_precision() == "float64")
