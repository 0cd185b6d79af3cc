"""The groups of flags that commands share. A field's docstring is its line in `--help`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

Device = Literal["cpu", "gpu", "tpu"]
FileKind = Literal["table", "graph", "matrix"]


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
    """The share of runs that may ever cross the envelope; 1e-9 is fine."""
    splitting: Annotated[bool | None, Parameter(negative="--no-splitting")] = None
    """Find the envelope by splitting; by default, if delta is below 1e-3 and 20 / runs. That costs
    as much as a million more runs, or several."""
    backend: Literal["auto", "scan", "fused"] = "auto"
    """The engine's back end."""
    device: Device | None = None
    """Where to run; by default, JAX's choice."""
    out: Path = Path("mcjax-out")
    """The folder for fan.png and result.nc, which replace earlier ones."""
    details: bool = False
    """Print every finding in full, with each theorem's hypotheses."""
    json: bool = False
    """Print one JSON document."""


@Parameter(name="*", group="Reading files")
@dataclass(frozen=True, kw_only=True)
class Reading:
    target: str | None = None
    """The target column: a name, or a position from 0 (-1 is the last)."""
    features: str | None = None
    """The feature columns, separated by commas; by default, all other numeric ones."""
    header: Annotated[bool | None, Parameter(negative="--no-header")] = None
    """Whether the file has a header, where it does not show."""
    separator: str | None = None
    """The character between cells, or tab, or space."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    sheet: str | None = None
    """The worksheet to read."""
    zero_based: bool | None = None
    """LIBSVM indices start at 0."""
    weighted: bool = False
    """Use the graph's edge weights."""
    largest_component: bool = False
    """Keep only the graph's largest component."""
    orientation: Literal["rows", "columns"] | None = None
    """Whether the matrix's rows or columns are the distributions of the next state."""
    counts: bool = False
    """The matrix holds weights, to be divided by their sums."""
    absorbing: bool = False
    """A state without transitions stays where it is."""


@Parameter(name="*", group="Several processes")
@dataclass(frozen=True, kw_only=True)
class Cluster:
    scheduler: str | None = None
    """tcp://HOST:PORT of a Dask scheduler, whose workers compute the chunks. They need no shared
    disk. It takes the extra mcjax[dask]."""
    shard: str = "0/1"
    """I/N: do the I-th of N shares of the chunks, counted from 0. Where processes share a host,
    give each its own GPU with CUDA_VISIBLE_DEVICES."""
    distributed: bool = False
    """Take a share by jax.distributed, which detects SLURM and TPU pods."""
    coordinator: str | None = None
    """HOST:PORT of process 0, where nothing is detected."""
    processes: int | None = None
    """Their number."""
    process_id: int | None = None
    """This one's, from 0."""
