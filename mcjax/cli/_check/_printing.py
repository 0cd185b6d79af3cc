"""The findings as text for a bug report, and as JSON."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from mcjax.cli._check._findings import Check, Trial
from mcjax.cli._check._machine import Platform

_NO_FUSED = "fused runs only on CPUs and NVIDIA GPUs"
_ROW = "{:<8}{:<10}{:<11}{:>13}  {}"


def head(versions: Mapping[str, str], platforms: Sequence[Platform]) -> str:
    """The machine, and the head of the table."""
    facts = dict(versions)
    for platform in platforms:
        facts[f"{platform.name} devices"] = (
            f"{platform.count} x {platform.kind} ({platform.version})"
        )
    lines = [f"{name:<15}{value}" for name, value in facts.items()]
    columns = _ROW.format("device", "back end", "precision", "run-steps/s", "checks")
    return "\n".join([*lines, "", columns])


def line(trial: Trial) -> str:
    """One row of the table."""
    if not trial.checks:
        outcome = f"not checked: {_NO_FUSED}"
    elif trial.failures:
        outcome = "FAILED: " + ", ".join(check.name for check in trial.failures)
    else:
        outcome = f"{len(trial.checks)} passed"
    subject = trial.subject
    speed = "-" if trial.speed is None else f"{trial.speed:.2e}"
    return _ROW.format(subject.platform.name, subject.backend, subject.precision, speed, outcome)


def conclusion(trials: Sequence[Trial]) -> str:
    """What went wrong in each failed check, and the count."""
    lines = []
    for trial in trials:
        if trial.failures:
            lines += ["", f"{trial.subject}:"]
            lines += [f"  {fault}" for fault in _faults(trial.failures)]
    total = sum(len(trial.checks) for trial in trials)
    failed = sum(len(trial.failures) for trial in trials)
    count = f"{failed} of {total} checks FAILED." if failed else f"All {total} checks passed."
    return "\n".join([*lines, "", count])


def _faults(failures: Sequence[Check]) -> Iterator[str]:
    """A line for each mismatch, and one for each error, however many checks met it."""
    names_by_error: dict[str, list[str]] = {}
    for check in failures:
        if check.error is not None:
            names_by_error.setdefault(check.error, []).append(check.name)
        for found in check.measurement.mismatches:
            share = f" ({found.wrong_entries:,} of {found.entries:,} are wrong)"
            yield (
                f"{check.name}: {found.quantity}: expected {found.expected!r} within "
                f"{found.tolerance:.2g}, measured {found.measured!r}"
                f"{share if found.entries > 1 else ''}"
            )
    for error, names in names_by_error.items():
        yield f"{', '.join(names)}: {error}"


def document(
    versions: Mapping[str, str], platforms: Sequence[Platform], trials: Sequence[Trial]
) -> dict[str, object]:
    """All that was found, with the comparisons that passed too."""
    return {
        "passed": not any(trial.failures for trial in trials),
        "versions": versions,
        "devices": [dataclasses.asdict(platform) for platform in platforms],
        "backends": [_of_trial(trial) for trial in trials],
    }


def _of_trial(trial: Trial) -> dict[str, object]:
    return {
        "device": trial.subject.platform.name,
        "backend": trial.subject.backend,
        "precision": trial.subject.precision,
        "status": trial.status,
        "run_steps_per_second": trial.speed,
        "checks": [_of_check(check) for check in trial.checks],
    }


def _of_check(check: Check) -> dict[str, object]:
    return {
        "name": check.name,
        "passed": check.passed,
        "error": check.error,
        "comparisons": [dataclasses.asdict(found) for found in check.measurement.comparisons],
    }
