"""The commands' arguments and help. Each imports its work when it is called."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cyclopts import Parameter

Device = Literal["cpu", "gpu", "tpu"]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Options:
    runs: float = 4096
    """The number of independent runs; 1e6 is fine."""
    steps: float = 100_000
    """The number of steps in each run."""
    seed: int = 0
    """The seed of all random draws."""
    delta: float = 0.05
    """The share of runs that may ever cross the envelope."""
    backend: Literal["auto", "scan", "fused"] = "auto"
    """The engine's back end."""
    device: Device | None = None
    """Where to run; by default, JAX's choice."""
    out: Path = Path("mcjax-out")
    """The folder for fan.png and result.nc, which replace earlier ones."""
    json: bool = False
    """Print one JSON document."""


def demo(*, options: Options = Options()) -> None:
    """Token regression of scikit-learn's diabetes table on the karate club graph."""
    from mcjax.cli import _regression

    _regression.demo(options)


COMMANDS = (demo,)
