"""Names for variables and files, made from users' text."""

import re
from collections.abc import Iterable
from typing import Any


class Names:
    """Distinct names that netCDF accepts, as close to the given ones as they can be."""

    def __init__(self, taken: Iterable[Any]) -> None:
        self._taken = set(taken)

    def add(self, name: str) -> str:
        name = re.sub(r"[/\x00-\x1f]", "_", name).strip()[:200]
        name = name if name[:1].isalnum() else f"v{name}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name
