"""The plain runs beside the ensembles, which cover every route and check the splitting."""

import numpy as np

from mcjax._util.errors import InputError
from mcjax.engine._recorders import PEAK
from mcjax.engine._runs import Stepper
from mcjax.engine._workers import Workers
from mcjax.engine.splitting._saving import Saving

PLAIN_RUNS = 2048  # beside each ensemble
ENVELOPE = "envelope"


def suprema(
    stepper: Stepper, numbers: range, width: int, window: range, workers: Workers, saving: Saving
) -> np.ndarray:
    """S of each plain run beside these ensembles, in a batch with room for `width` of those."""
    name = f"plain runs {numbers.start} to {numbers.stop}"
    if finished := saving.outcome(name):
        return finished[0]
    padded = np.minimum(numbers.start + np.arange(width), numbers[-1])
    streams = (2 * padded[:, None] + 1) * PLAIN_RUNS + np.arange(PLAIN_RUNS)
    first = stepper.start(streams.ravel().astype(np.uint32))._replace(k=np.array(0))
    runs = saving.begin(name, first) or first
    count = len(numbers) * PLAIN_RUNS
    for stop in (window.start - 1, window.stop - 1):
        for end in workers.stretches(int(runs.k), stop, count):
            runs = stepper.advance(runs, end)
            if end < window.start:
                runs = runs.with_accumulators(first.carry.accumulators)
            if saving.is_due(name):
                saving.save(name, runs._replace(k=np.array(end)))
    peaks = np.asarray(stepper.observe(runs).accumulators[PEAK + ENVELOPE])[:count]
    if np.isnan(peaks[0]):
        raise InputError(
            f"The envelope is NaN at a step from {window.start} to {window.stop - 1}. It must be a "
            "number at every k > after: return jnp.inf where it claims nothing."
        )
    saving.finish(name, peaks)
    return peaks
