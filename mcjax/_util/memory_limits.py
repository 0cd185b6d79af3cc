"""The memory that the machine, the container and the process's own limits leave."""

import math
import os
import sys
from pathlib import Path
from typing import NamedTuple

from mcjax._util import cgroups


class _Usage(NamedTuple):
    """The bytes that the process has already, as each kind of limit counts them."""

    address_space: int = 0
    data: int = 0
    resident: int = 0  # without the pages of files, which the system can drop


def available() -> float:
    """The bytes that the process may still allocate; inf if unknown."""
    if sys.platform == "win32":
        return math.inf
    import resource

    page = resource.getpagesize()
    used = _usage(page)
    pages = os.sysconf("SC_PHYS_PAGES")  # -1 if the system cannot tell
    physical = pages * page if pages > 0 else math.inf
    left = [min(physical, cgroups.memory_limit()) - used.resident]
    for kind, taken in (resource.RLIMIT_AS, used.address_space), (resource.RLIMIT_DATA, used.data):
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            left.append(limit - taken)
    return float(max(min(left), 0))


def _usage(page: int) -> _Usage:
    try:
        counts = Path("/proc/self/statm").read_text().split()
    except OSError:  # only Linux has it
        return _Usage()
    size, resident, shared, _, _, data, _ = (page * int(count) for count in counts)
    return _Usage(size, data, resident - shared)
