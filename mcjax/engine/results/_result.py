"""What `simulate` returns."""

import dataclasses
import json
import os
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree, namespace
from mcjax.backends import Array
from mcjax.display import formatting, html
from mcjax.engine._recorders import PEAK
from mcjax.engine.results import _dataset, _last_values
from mcjax.engine.results._fingerprint import Identity
from mcjax.stats import Moments, check_levels, interpolate

if TYPE_CHECKING:
    import xarray


class Result(eqx.Module):
    """The recorded values of many runs: `result["gap"]` has shape (runs, recorded steps).

    It is a pytree. A plain call fills it with NumPy arrays; under `jax.vmap` every array gains
    the mapped axis in front. Printed, or in a notebook, it shows how the runs ended.

    Attributes:
        runs: The numbers of the runs.
        horizon: The number of steps taken.
        backend: "scan" or "fused".
        backend_reason: Why that back end ran.
        final: Each run's last state. For a problem: `final.x` is the last iterate,
            `final.average` the method's output if that is another point, `final.z` the chain's
            state, and `final.memory` the state of a method of your own.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.problems.quadratic(mcjax.chains.sticky(2, 0.8), [1, 1], [1, -1], x0=1)
        >>> options = dict(key=jax.random.key(0), runs=8, steps=20, record=[10, 20])
        >>> envelopes = {"1/k": lambda k: 1 / k}
        >>> result = mcjax.simulate(problem, mcjax.sgd(0.1), envelopes=envelopes, **options)
        >>> result["gap"].shape, result.quantiles([0.1, 0.5, 0.9]).shape, result.sup("1/k").shape
        ((8, 2), (3, 2), (8,))
    """

    runs: range = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    backend: str = eqx.field(static=True)
    backend_reason: str = eqx.field(static=True)
    final: PyTree
    recorded: tuple[int, ...] = eqx.field(static=True)
    settings_text: str = eqx.field(static=True)
    quantities: dict[str, Array]
    failed: Array  # (runs,): whether the state has diverged
    accumulators: dict[str, Array]  # (runs, edges, ...): each recorder's since the edge before
    moments: dict[str, Moments] = eqx.field(default_factory=dict)  # over the runs, at every step
    traced_identity: Identity | None = None  # a plain call has it in its settings

    @property
    def steps(self) -> np.ndarray:
        """The recorded steps."""
        return np.array(self.recorded, np.int64)

    @property
    def names(self) -> tuple[str, ...]:
        """The recorded quantities."""
        return tuple(sorted(self.quantities))

    @property
    def envelopes(self) -> tuple[str, ...]:
        """The names of the envelopes."""
        return tuple(sorted(self.peaks))

    @property
    def peaks(self) -> dict[str, Array]:
        """By envelope, the largest gap / envelope in each interval that ends at an edge."""
        named = self.accumulators.items()
        return {name.removeprefix(PEAK): each for name, each in named if name.startswith(PEAK)}

    @property
    def settings(self) -> dict[str, Any]:
        """The key, precision, device, library versions and an outline of what was run."""
        settings = json.loads(self.settings_text)
        identity = self.traced_identity
        if identity is None or checks.is_traced(identity.key) or identity.key.ndim > 1:
            return settings
        return settings | identity.as_settings()

    @property
    def identity(self) -> Identity | None:
        if self.traced_identity is not None:
            return self.traced_identity
        stored = self.settings.get("identity")
        return None if stored is None else Identity.from_json(stored)

    @property
    def diverged(self) -> Array:
        """For each run, whether its iterate or a recorded gap was ever not finite."""
        if "gap" not in self.quantities:
            return self.failed
        return self.failed | (self["gap"] == np.inf).any(axis=-1)

    def __getitem__(self, name: str) -> Array:
        if name not in self.quantities:
            raise KeyError(f"{name!r} was not recorded. {checks.suggestion(name, self.quantities)}")
        return self.quantities[name]

    def __contains__(self, name: str) -> bool:
        return name in self.quantities

    def __repr__(self) -> str:
        diverged = self._count_diverged()
        runs = f"{len(self.runs):,} runs" + (f" ({diverged:,} diverged)" if diverged else "")
        return (
            f"Result({runs} x {self.horizon:,} steps, "
            f"{len(self.recorded)} recorded; names={self.names}, envelopes={self.envelopes}, "
            f"backend={self.backend!r})"
        )

    def __str__(self) -> str:
        return formatting.paragraphs(
            formatting.prose(self._headline()),
            formatting.table_text(self._last_values()),
            formatting.notes_text(self._notes()),
        )

    def _repr_html_(self) -> str:
        return html.for_notebook(
            html.headline(self._headline()),
            html.table(self._last_values()),
            html.notes(self._notes()),
            html.details([(f"{self.backend} back end", self.backend_reason)]),
        )

    def quantiles(self, levels: ArrayLike, name: str = "gap") -> Array:
        """Quantiles over the runs, as (levels, recorded steps). Diverged runs count as +inf.

        `mcjax.stats.quantiles` gives their intervals.

        Args:
            levels: One or several, from 0 to 1: 0.99 is the value that 1% of the runs exceed.
            name: The recorded quantity.

        Returns:
            The sample quantiles, interpolated linearly. One level gives no axis of levels.
        """
        xp = namespace(self[name])
        values = xp.moveaxis(xp.asarray(self[name], float), self.run_axis, 0)
        ordered = xp.sort(xp.where(xp.isnan(values), xp.inf, values), axis=0)
        levels = check_levels(levels)
        quantiles = interpolate(ordered, levels, xp)
        return xp.moveaxis(quantiles, 0, self.run_axis) if levels.ndim else quantiles

    def sup(self, envelope: str, *, after: int = 0, until: int | None = None) -> Array:
        """For each run, the largest gap_k / envelope(k) over every step after < k <= until.

        Args:
            envelope: The name of one of the `envelopes` that `simulate` was given.
            after: The last step before the window: 0 or a recorded step.
            until: The window's last step, which must be recorded; by default the horizon.

        Returns:
            One ratio for each run. A run has crossed the envelope if its ratio exceeds 1, and
            `stats.crossing` gives the verdict on how many did.
        """
        peaks = self.peaks[checks.one_of("envelope", envelope, self.peaks)]
        sup = peaks[..., window(self.edges, after, until)].max(axis=-1)
        if not checks.is_traced(sup) and np.isnan(sup).any():
            raise InputError(f"The envelope {envelope!r} is NaN at a step of this window.")
        return sup

    def to_xarray(self) -> "xarray.Dataset":
        """The recorded quantities as labelled arrays.

        Returns:
            Each quantity over (run, step), with `diverged` and each envelope's peaks.
        """
        return _dataset.to_xarray(self._contents())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `mcjax.load` reads back whole.

        Args:
            path: The file. One that exists is replaced, whole or not at all.
        """
        _dataset.write(self._contents(), path)

    @property
    def edges(self) -> tuple[int, ...]:
        """The steps at which the intervals of the peaks end."""
        return self.recorded if self.horizon in self.recorded else (*self.recorded, self.horizon)

    @property
    def run_axis(self) -> int:
        """0, unless `jax.vmap` has put axes in front."""
        return self.failed.ndim - 1

    def with_settings(self, **more: Any) -> "Result":
        return dataclasses.replace(self, settings_text=json.dumps(self.settings | more))

    def _headline(self) -> str:
        runs = formatting.counted(len(self.runs), "run")
        steps = formatting.counted(self.horizon, "step")
        envelopes = f" Envelopes: {', '.join(self.envelopes)}." if self.envelopes else ""
        return f"{runs} of {steps}, {len(self.recorded):,} of them recorded.{envelopes}"

    def _last_values(self) -> formatting.Table:
        return _last_values.last_values(self.quantities, max(self.recorded, default=0))

    def _notes(self) -> list[str]:
        diverged = self._count_diverged()
        notes = [f"{diverged:,} of the runs diverged and count as +inf."] if diverged else []
        return notes + _last_values.notes_on_nan(self.quantities)

    def _count_diverged(self) -> int:
        """Under `jax.vmap`, the runs that diverged in any element."""
        if not all(map(_last_values.is_at_hand, [self.failed, *self.quantities.values()])):
            return 0
        is_as_simulated = self.failed.shape[-1:] == (len(self.runs),) and self.failed.dtype == bool
        if not is_as_simulated:  # `jax.tree.map` or `jax.grad` has made it
            return 0
        return int(np.reshape(self.diverged, (-1, len(self.runs))).any(axis=0).sum())

    def _contents(self) -> _dataset.Contents:
        if self.run_axis:
            raise InputError(
                "This result has axes from jax.vmap. Take one element first: "
                "jax.tree.map(lambda array: array[i], result)."
            )
        return _dataset.Contents(
            runs=self.runs,
            recorded=self.recorded,
            edges=self.edges,
            backend=self.backend,
            backend_reason=self.backend_reason,
            settings=self.settings,
            quantities=self.quantities,
            accumulators=self.accumulators,
            moments=self.moments,
            failed=self.failed,
            diverged=self.diverged,
            final=self.final,
        )


def result_from(dataset: "xarray.Dataset", path: str | os.PathLike[str]) -> Result:
    """The result that `Result.save` wrote."""
    stored = _dataset.read(dataset, path)
    return Result(
        runs=stored.runs,
        horizon=stored.edges[-1],
        backend=stored.backend,
        backend_reason=stored.backend_reason,
        final=stored.final,
        recorded=stored.recorded,
        settings_text=json.dumps(stored.settings),
        quantities=stored.quantities,
        failed=stored.failed,
        accumulators=stored.accumulators,
        moments=stored.moments,
    )


def window(edges: tuple[int, ...], after: int, until: int | None) -> slice:
    """The intervals, each ending at an edge, that make up after < k <= until."""
    until = edges[-1] if until is None else until
    for name, step in (("after", after), ("until", until)):
        if step != 0 and step not in edges:
            nearest = min(edges, key=lambda edge: abs(edge - step))
            raise InputError(
                f"{name} must be 0 or a recorded step; got {step}. The nearest is {nearest}; "
                "or add it to `record`."
            )
    if after >= until:
        raise InputError(f"The window is empty: after={after} must be below until={until}.")
    return slice(*np.searchsorted(edges, [after, until], side="right").tolist())
