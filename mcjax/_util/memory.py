"""The memory that the machine, a container or scheduler, and the process's own limits leave."""

import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil


def available() -> float:
    """The bytes that the process may still allocate."""
    process = _process(os.getpid())
    used = process.memory_info()
    physical = _physical_bytes()
    if sys.platform != "linux":
        return float(max(physical - used.rss, 0))
    resident = used.rss - used.shared  # the system can drop the pages of files
    left = [min(physical, cgroup_limit()) - resident]
    for kind, taken in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
        limit, _ = process.rlimit(kind)
        if limit != psutil.RLIM_INFINITY:
            left.append(limit - taken)
    return float(max(min(left), 0))


_process = functools.cache(psutil.Process)


@functools.cache
def _physical_bytes() -> int:
    return psutil.virtual_memory().total


def cgroup_limit(process: Path = Path("/proc/self")) -> float:
    """The least limit, in bytes, on the process's cgroup and its ancestors; inf if there is none.

    SLURM limits the job's group and runs the process some levels below it. psutil does not know
    of cgroups, and Dask reads only the topmost.
    """
    limits = [_read(path).strip() for path in _limit_files(process)]
    return min((float(limit) for limit in limits if limit.isdecimal()), default=math.inf)


@functools.cache
def _limit_files(process: Path) -> list[Path]:
    return [path for path in _possible_limit_files(process) if os.path.exists(path)]


def _possible_limit_files(process: Path) -> Iterator[Path]:
    """The files that may hold a limit, under both versions of cgroups."""
    groups = {}  # by controller; version 2 names none
    for line in _read(process / "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        groups |= dict.fromkeys(controllers.split(","), PurePosixPath(group))
    for line in _read(process / "mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        _, _, _, root, mount_point, *_ = mount.split(" ")
        kind, *_, options = filesystem.split(" ")
        if kind == "cgroup2":
            group = groups.get("")
            name = "memory.max"
        elif kind == "cgroup" and "memory" in options.split(","):
            group = groups.get("memory")
            name = "memory.limit_in_bytes"
        else:
            continue
        # A container mounts only its own branch of the tree, the one at `root`.
        if group is not None and group.is_relative_to(root):
            branch = group.relative_to(root)
            yield from (Path(mount_point, level, name) for level in (branch, *branch.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
