"""`mcjax run` and `mcjax report`."""

import dataclasses
import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from mcjax import experiments
from mcjax.cli import _device, _scheduler
from mcjax.cli._cluster import shard_of
from mcjax.cli._flags import Cluster, Device
from mcjax.cli._output import aligned, note, print_json
from mcjax.studies import Report

_ENDED_BY_SIGNAL = 128  # a shell's exit status, to which it adds the signal's number
_STDERR = 2
_SHOW_CURSOR = b"\x1b[?25h\n"
_STOPPED = b"Stopped. What was stored is intact, and the same command goes on from there.\n"


def run(
    path: Path,
    out: Path | None,
    cluster: Cluster,
    device: Device | None,
    *,
    dry_run: bool,
    json: bool,
) -> int:
    """Run this process's share of a batch, and return the exit status."""
    shard = shard_of(cluster)
    if cluster.scheduler is None:
        _device.select(device)
        if shard.total > 1:
            _device.warn_if_taking_every_gpu(device)
    with _ending_at_signals(), _scheduler.client_of(cluster.scheduler, device) as client:
        outcome = experiments.run(path, out, shard=shard, dry_run=dry_run, log=note, client=client)

    if json:
        print_json(outcome)
    elif dry_run:
        print(_estimate_text(outcome))
    else:
        print(
            f"{outcome['shard']} of {outcome['chunks']} chunks were this command's, and all are "
            f"stored ({outcome['computed']} computed now). Next: mcjax report {out}"
        )
    return 0


def report(out: Path, *, json: bool, details: bool) -> None:
    """Write a batch's report, and print each point's findings."""
    _device.start()
    written = experiments.report(out)
    if not written["finished"]:
        note("The batch is unfinished; the report covers what is stored.")
    note(f"Wrote {written['page']}.")

    reports: Mapping[str, Report] = written["reports"]
    if json:
        points = {label: _as_document(report) for label, report in reports.items()}
        page = str(written["page"])
        print_json({"page": page, "finished": written["finished"], "points": points})
    else:
        for label, report in reports.items():
            print(f"== {label}\n{report.details() if details else report}\n")
        if len(reports) > 1:
            print(f"== All points\n{reports}")


@contextmanager
def _ending_at_signals() -> Iterator[None]:
    """End the process at Ctrl-C or at a scheduler's SIGTERM, which the store is made to survive.

    An exception would be printed and then ignored if it met a finaliser, as in writing a file.
    """

    def end(number: int, frame: FrameType | None) -> NoReturn:
        restore = _SHOW_CURSOR if os.isatty(_STDERR) else b""  # a progress bar hides it
        try:
            os.write(_STDERR, restore + _STOPPED)  # `print` cannot be entered twice
        finally:
            os._exit(_ENDED_BY_SIGNAL + number)

    numbers = signal.SIGINT, signal.SIGTERM
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, end) for number in heeded}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _as_document(report: Report) -> dict[str, object]:
    findings = {name: dataclasses.asdict(finding) for name, finding in report.items()}
    return {"findings": findings, "notes": report.notes}


def _estimate_text(estimate: Mapping[str, Any]) -> str:
    rows = [["point", "job", "runs", "steps", "chunks", "back end", "seconds"]]
    for job in estimate["jobs"]:
        counts = [f"{job[name]:,}" for name in ("runs", "steps", "chunks")]
        rows.append([job["point"], job["job"], *counts, job["backend"], f"{job['seconds']:,.0f}"])
    return (
        f"{aligned(rows)}\n\nEstimated on this machine: time {estimate['seconds']:,.0f} s, "
        f"memory {estimate['memory_bytes'] / 1e6:,.0f} MB, "
        f"disk {estimate['disk_bytes'] / 1e6:,.1f} MB."
    )
