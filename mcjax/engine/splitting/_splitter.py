"""One deep tail's problem, traced and designed, from which any of its ensembles can be run."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from mcjax import backends
from mcjax._util import checks, prng
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import own_settings
from mcjax.backends import BackendName, Choice
from mcjax.compiler import Program
from mcjax.core import Method, Problem, Process
from mcjax.engine._arguments import check_threads
from mcjax.engine._recorders import Envelope, Peak
from mcjax.engine._simulation import Simulation
from mcjax.engine._workers import Workers
from mcjax.engine.splitting import _ensembles, _pilot, _plain_runs
from mcjax.engine.splitting._ensembles import LEAST_SIZE, Counts, Design, Setup
from mcjax.engine.splitting._levels import MOST_LEVELS, Levels
from mcjax.engine.splitting._pilot import GROUP
from mcjax.engine.splitting._plain_runs import ENVELOPE, PLAIN_RUNS
from mcjax.engine.splitting._routes import ROUTES, Routes, coordinate_names
from mcjax.engine.splitting._saving import BegunTail, Saving
from mcjax.engine.splitting._scores import Score, of_all_runs
from mcjax.engine.splitting._tail import DeepTail, check_size
from mcjax.engine.splitting._weighted import Weighted
from mcjax.stats import Passages

_Outcome = TypeVar("_Outcome")

ENSEMBLES = 64
MOST_ENSEMBLES = _pilot.NUMBERS.start
_SHALLOWEST = 1e-5  # ensembles must see further than the plain runs that check them
_LEAST_DEPTH = 1e-100  # the squares of the weights must be floats too
_MOST_STEPS_TO_PASS = 100  # a longer window also gives more passages to count
_DESIGN = "design"  # its name in a checkpoint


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
        self._envelope = checks.function("envelope", envelope, "lambda k: 1 / (k + 100)")
        with _computing():
            self.simulation = Simulation(problem, method, key, {ENVELOPE: envelope})
        if self.simulation.staged.is_traced:
            raise InputError(
                "deep_tail adapts to what it finds: call it outside jit, vmap and grad."
            )
        self._scorer = None if score is None else of_all_runs(score, self.simulation.process)
        self._design: Design | None = None
        checks.fits_in_memory(
            f"{GROUP * PLAIN_RUNS:,} runs on each thread",
            self._threads * GROUP * PLAIN_RUNS * self.simulation.bytes_per_run(1),
            "Use fewer threads, or a smaller state.",
        )

    def cautions(self) -> list[str]:
        """Those of `simulate`."""
        with _computing():
            return self.simulation.cautions(self._steps)

    def check_size(self, ensembles: int) -> None:
        """Refuse so many ensembles before the pilot has chosen the levels, if they may not fit."""
        check_size(ensembles, MOST_LEVELS)
        checks.count("ensembles", ensembles, most=MOST_ENSEMBLES)

    def choose(self, simulation: Simulation | None = None) -> Choice:
        """`auto` answers as for a long job: so shards agree, and scan's stretches do cost more."""
        with _computing():
            runs = ENSEMBLES * PLAIN_RUNS
            own = simulation or self.simulation
            return own.choose(self._backend, runs, prng.MOST_STEPS, self._threads)

    def run(self, numbers: range, saving: Saving | None = None) -> DeepTail:
        """The tail that these ensembles give. Each depends only on the key and on its number."""
        self.check_size(len(numbers))
        saving = saving or Saving(BegunTail(numbers, {}, {}))
        with _computing():
            design = self._designed(saving)
            counts = self._split(design, numbers, saving, "Splitting", ROUTES)
            return self._tail(numbers, design, counts, self._plain_suprema(numbers, saving))

    def _designed(self, saving: Saving) -> Design:
        """A checkpoint's ensembles go on under the design with which they began."""
        if saved := saving.arrays(_DESIGN):
            size, edges, *levels, rarest, pace = saved
            self._design = Design(int(size), edges, Levels(*levels), float(rarest), float(pace))
        if self._design is None:
            run = functools.partial(self._split, saving=saving, label="Finding the pace", routes=0)
            coordinates = len(self._coordinate_names)
            self._design = _pilot.design(run, self._down_to, self._after, coordinates)
        saving.keep({_DESIGN: jax.tree.map(np.asarray, self._design)})
        return self._design

    def _split(
        self, design: Design, numbers: range, saving: Saving, label: str, routes: int
    ) -> list[Counts]:
        choice, setup = self._weighted

        def run_batch(own: range, workers: Workers) -> Counts:
            shown = len(range(own.start, min(own.stop, numbers.start + routes)))
            return _ensembles.run(setup, design, own, shown, workers, saving)

        batches = setup.batches(numbers, design.size)
        return self._on_threads(run_batch, batches, design.size, choice, label)

    def _plain_suprema(self, numbers: range, saving: Saving) -> np.ndarray:
        choice = self.choose()
        stepper = self.simulation.stepper(choice.executable)
        width = max(choice.executable.width // PLAIN_RUNS, 1)
        window = range(self._after + 1, self._steps + 1)

        def run_batch(own: range, workers: Workers) -> np.ndarray:
            return _plain_runs.suprema(stepper, own, width, window, workers, saving)

        batches = [numbers[first : first + width] for first in range(0, len(numbers), width)]
        return np.concatenate(
            self._on_threads(run_batch, batches, PLAIN_RUNS, choice, "Simulating")
        )

    def _on_threads(
        self,
        run_batch: Callable[[range, Workers], _Outcome],
        batches: Sequence[range],
        size: int,
        choice: Choice,
        label: str,
    ) -> list[_Outcome]:
        run_steps = sum(map(len, batches)) * size * self._steps
        workers = Workers(choice.executable.workers, run_steps, self._progress, label)
        outcomes: dict[int, _Outcome] = {}

        def task(place: int) -> None:
            outcomes[place] = run_batch(batches[place], workers)

        workers.run(task, range(len(batches)))
        return [outcomes[place] for place in range(len(batches))]

    @functools.cached_property
    def _weighted(self) -> tuple[Choice, Setup]:
        plain = self.simulation
        process = Weighted(plain.process, Peak(ENVELOPE, self._envelope), self._after)
        simulation = Simulation(process, None, prng.for_splitting(plain.key), None)
        choice = self.choose(simulation)
        executable = choice.executable
        steps_to_pass = min(self._steps - self._after, _MOST_STEPS_TO_PASS)
        # One batch stays in a CPU's cache, and fills an accelerator.
        fitting = 1 << (executable.width.bit_length() - 1)
        runs = min(fitting, (GROUP if backends.on_cpu() else ENSEMBLES) * LEAST_SIZE)
        return choice, Setup(
            stepper=simulation.stepper(executable),
            traced=executable.traced(may_fall_back=False),
            structure=jax.tree.structure(simulation.staged.state),
            scorer=self._scorer,
            coordinates=len(self._coordinate_names),
            origin=np.asarray(prng.origin(simulation.key)),
            after=self._after,
            horizon=self._steps,
            floor=min(self._down_to, _SHALLOWEST) / (100 * steps_to_pass),
            runs=runs,
        )

    @functools.cached_property
    def _coordinate_names(self) -> list[str]:
        return coordinate_names(self.simulation.staged.state)

    def _tail(
        self, numbers: range, design: Design, counts: Sequence[Counts], suprema: np.ndarray
    ) -> DeepTail:
        simulation = self.simulation
        choice, _ = self._weighted
        levels, places = np.unique(design.levels.values(), return_index=True)
        totals = np.concatenate([each.totals[:, places] for each in counts])
        plain_counts = len(suprema) - np.searchsorted(np.sort(suprema), levels, side="right")
        splitting = {
            "stretches": len(design.edges),
            "ensemble_runs": design.size,
            "has_float32_draws": _draws_in_float32(simulation.program),
        }
        return DeepTail(
            ensembles=numbers,
            horizon=self._steps,
            after=self._after,
            down_to=self._down_to,
            backend=choice.name,
            settings=simulation.settings | {"device": choice.executable.device} | splitting,
            passages=Passages(
                levels=levels,
                weights=np.ascontiguousarray(totals[..., 0]),
                squares=totals[..., 1].sum(axis=0),
                plain_counts=plain_counts,
                plain_runs=len(suprema),
                by_gap_alone=np.zeros(len(numbers), bool),
            ),
            routes=Routes.witnessed(
                float(levels[np.searchsorted(levels, design.rarest)]),
                np.concatenate([each.routes for each in counts]),
                self._coordinate_names,
                self._envelope,
                self._after,
            ),
        )


def _draws_in_float32(program: Program) -> bool:
    """JAX makes a uniform number, and all others from it, by casting random bits to a float."""
    casts = (equation for equation in program.walk() if equation.name == "bitcast_convert_type")
    floats = (cast.outputs[0].dtype for cast in casts if cast.inputs[0].dtype.kind == "u")
    return any(jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 8 for dtype in floats)


@contextmanager
def _computing() -> Iterator[None]:
    """On one device, and in float64: in float32, normal draws end at a probability of 1e-7."""
    in_float64 = jax.enable_x64(backends.widest_precision() == "float64")
    with in_float64, jax.default_device(backends.devices()[0]), own_settings():
        yield
