"""`mcjax check`: every back end of this machine against exact answers."""

from collections.abc import Callable, Iterator

from mcjax._util.errors import InputError
from mcjax.cli._check import _exact, _machine, _means, _printing
from mcjax.cli._check._findings import Check, Measurement, Trial
from mcjax.cli._check._machine import Platform
from mcjax.cli._check._subject import Subject
from mcjax.cli._check._worker import Crash, Worker
from mcjax.cli._flags import Device
from mcjax.cli._output import print_json

Case = Callable[[Subject], Measurement]

CASES: dict[str, Case] = {
    "closed form": _exact.closed_form,
    "envelope peaks": _exact.envelope_peaks,
    "draws": _exact.draws,
    "table": _exact.table,
    "under jit": _exact.table_under_jit,
    "under vmap": _exact.closed_form_under_vmap,
    "Markov mean": _means.markov_mean,
    "long run": _means.long_run,
}
_MISMATCH = 1


def check(device: Device | None, *, json: bool) -> int:
    """Check the CPU and the accelerator, print what was found, and return the exit status."""
    versions = _machine.versions()
    with Worker() as worker:
        try:
            platforms = worker.call(_machine.platforms, device)
        except Crash as crash:
            raise InputError(f"JAX cannot start: {crash}") from None
        if not json:
            print(_printing.head(versions, platforms), flush=True)
        trials = []
        for subject in _subjects(platforms):
            trial = _try(subject, worker)
            trials.append(trial)
            if not json:
                print(_printing.line(trial), flush=True)
    if json:
        print_json(_printing.document(versions, platforms, trials))
    else:
        print(_printing.conclusion(trials))
    return _MISMATCH if any(trial.failures for trial in trials) else 0


def _subjects(platforms: list[Platform]) -> Iterator[Subject]:
    """All that is to be checked. Scan comes first, before a faulty kernel can break the device."""
    for platform in platforms:
        for backend in ("scan", "fused"):
            for precision in platform.precisions:
                yield Subject(platform, backend, precision)


def _try(subject: Subject, worker: Worker) -> Trial:
    if not subject.exists:
        return Trial(subject, checks=[])
    return Trial(subject, [_check(name, case, subject, worker) for name, case in CASES.items()])


def _check(name: str, case: Case, subject: Subject, worker: Worker) -> Check:
    try:
        measurement = worker.call(_measure, case, subject)
    except (InputError, Crash) as error:
        return Check(name, error=str(error))
    return Check(name, measurement)


def _measure(case: Case, subject: Subject) -> Measurement:
    with subject.selected():
        return case(subject)
