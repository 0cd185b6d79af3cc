"""The memory limit that a container or a batch scheduler puts on this process."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def memory_limit(process: Path = Path("/proc/self")) -> float:
    """The least limit, in bytes, on the process's cgroup and its ancestors; inf if there is none.

    SLURM limits the job's group and runs the process some levels below it.
    """
    limits = [_read(path).strip() for path in _limit_files(process)]
    return min((float(limit) for limit in limits if limit.isdecimal()), default=math.inf)


def _limit_files(process: Path) -> Iterator[Path]:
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
