"""Running many copies of a process, and keeping what they give."""

from mcjax.engine._arguments import check_method, check_record
from mcjax.engine._collecting import results_on_devices, states_on_devices
from mcjax.engine._descent import Descent, State
from mcjax.engine._explain import explain
from mcjax.engine._recorders import (
    Envelope,
    Envelopes,
    MeanAtEveryStep,
    Recorder,
    Recorders,
    scalar_gap,
)
from mcjax.engine._runs import Runs, Stepper
from mcjax.engine._simulate import engine_settings, run, run_together, simulate, warn_of_divergence
from mcjax.engine._simulation import Simulation
from mcjax.engine._stacks import can_stack
from mcjax.engine._workers import Workers
from mcjax.engine.diagnostics._rounding import Rounding, widened, with_rounding
from mcjax.engine.results._joining import end_to_end, take_runs
from mcjax.engine.results._loading import join, load, load_result, load_tail
from mcjax.engine.results._provenance import versions
from mcjax.engine.results._recognition import EARLY_STEPS, Match, compare, confirm
from mcjax.engine.results._result import Result, window
from mcjax.engine.splitting import (
    ENSEMBLES,
    GROUP,
    PLAIN_RUNS,
    BegunTail,
    DeepTail,
    Routes,
    Saving,
    Score,
    Splitter,
    deep_tail,
    pooled,
)

__all__ = [
    "EARLY_STEPS",
    "ENSEMBLES",
    "GROUP",
    "PLAIN_RUNS",
    "BegunTail",
    "DeepTail",
    "Descent",
    "Envelope",
    "Envelopes",
    "Match",
    "MeanAtEveryStep",
    "Recorder",
    "Recorders",
    "Result",
    "Rounding",
    "Routes",
    "Runs",
    "Saving",
    "Score",
    "Simulation",
    "Splitter",
    "State",
    "Stepper",
    "Workers",
    "can_stack",
    "check_method",
    "check_record",
    "compare",
    "confirm",
    "deep_tail",
    "end_to_end",
    "engine_settings",
    "explain",
    "join",
    "load",
    "load_result",
    "load_tail",
    "pooled",
    "results_on_devices",
    "run",
    "run_together",
    "scalar_gap",
    "simulate",
    "states_on_devices",
    "take_runs",
    "versions",
    "warn_of_divergence",
    "widened",
    "window",
    "with_rounding",
]
