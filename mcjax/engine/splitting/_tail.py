"""What `deep_tail` returns, and its file."""

import dataclasses
import functools
import itertools
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mcjax._util import checks
from mcjax._util.errors import InputError, warn
from mcjax.display import formatting, html
from mcjax.display.formatting import Column, Table
from mcjax.engine.results._recognition import Match, compare
from mcjax.engine.splitting._routes import Routes
from mcjax.stats import CONFIDENCE, Estimate, Passages, Survival
from mcjax.storage import netcdf

if TYPE_CHECKING:
    import xarray

KIND = "deep tail"

_ENOUGH_ENSEMBLES = 16  # for the 8 effective ones on which a level must rest
_NEGLIGIBLE = 0.01  # of `down_to`
_BYTES_PER_WEIGHT = 5 * 8  # the intervals take four more arrays of the weights' size


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DeepTail:
    """The far tail of S, the largest gap_k / envelope(k) over after < k <= horizon.

    Splitting may miss a route to a large gap, so its lower limits can refute a bound, but its upper
    limits prove none. `splitting=False` gives those of the plain runs, which cover every route.

    Where the runs do not resolve it, an estimate's value is NaN and only its limits are given.
    Printed, or in a notebook, it shows `constant(delta)` down to `down_to`, and its notes.

    Attributes:
        ensembles: The numbers of the independent ensembles.
        horizon: The last step of the window.
        after: The last step before the window.
        down_to: The least probability that was asked for.
        backend: The back end that took the steps.
        settings: The key, the precision, the device, the libraries and the problem's identity.
        routes: The way that a few of the rarest runs took, which `plot.routes` draws: their
            `steps`, `gap`, `chain` and `coordinates` over (routes, points), the level `c` that
            they crossed, and that `bound` at each point. None if no run got there.

    Examples:
        >>> import jax, mcjax
        >>> problem = mcjax.problems.quadratic(mcjax.chains.iid(2), [1, 1], [1, -1], x0=0)
        >>> method = mcjax.sgd(lambda k: 1 / (k + 1))  # x is the mean of k random signs
        >>> options = dict(steps=10, after=9, envelope=lambda k: 0.5, down_to=0.01)
        >>> tail = mcjax.deep_tail(problem, method, key=jax.random.key(0), **options)
        >>> _, low, high = tail.survival(0.5)  # at least 9 of the 10 agree
        >>> bool(low < 22 / 2**10 < high)
        True
    """

    ensembles: range
    horizon: int
    after: int
    down_to: float
    backend: str
    settings: dict[str, Any]
    passages: Passages
    routes: Routes | None = None

    def survival(
        self, c: ArrayLike, *, confidence: float = CONFIDENCE, splitting: bool = True
    ) -> Estimate:
        """P(S > c), for one c or several. Each interval holds by itself.

        Args:
            c: The multiple of the envelope.
            confidence: That of each interval.
            splitting: False uses the plain runs alone, whose upper limit is a guarantee.

        Returns:
            The probability that a run ever exceeds c * envelope, and its limits, shaped like c.
        """
        return self._estimator(splitting).at(checks.finite_array("c", c), confidence)

    def constant(
        self, delta: ArrayLike, *, confidence: float = CONFIDENCE, splitting: bool = True
    ) -> Estimate:
        """The least c with P(S > c) <= delta, for each delta.

        Args:
            delta: One or several probabilities that a run may ever exceed c * envelope.
            confidence: That of each interval.
            splitting: False uses the plain runs alone, whose upper limit is a guarantee. It is
                infinite for a delta that they are too few for.

        Returns:
            c with its limits, in the shape of delta. A multiple below the lower limit is refuted.
        """
        deltas = checks.finite_array("delta", delta)
        estimator = self._estimator(splitting)
        found = [
            estimator.least_level(checks.share("delta", each), confidence) for each in deltas.flat
        ]
        return Estimate(*(np.reshape(part, deltas.shape)[()] for part in zip(*found)))

    @property
    def levels(self) -> np.ndarray:
        """The values of c at which passages were counted. Others are interpolated."""
        return self.passages.levels

    @property
    def reach(self) -> float:
        """The least probability that is resolved."""
        return self._survival.reach

    @property
    def doubts(self) -> list[str]:
        """The notes that tell of something amiss, of which `deep_tail` also warns."""
        doubts = []
        if (doubt := self._survival.breakdown) is not None:
            remedy = (
                "More ensembles or a score of your own may help, unless the noise is bounded, or "
                "the rise takes several rare draws at once."
            )
            if len(self.ensembles) < _ENOUGH_ENSEMBLES:
                remedy = f"Take at least {_ENOUGH_ENSEMBLES} ensembles, or join these with others."
            doubts.append(
                f"The tail is resolved down to {self.reach:.2g} only: at c = {doubt.c:.4g}, "
                f"{doubt.reason}. Beyond that its upper limits are those of plain runs. {remedy}"
            )
        if self.settings["has_float32_draws"]:
            doubts.append(
                "Draws are made in float32, which knows no probability below 1e-7: normal numbers "
                "end near 5.4, and a rarer coin falls that often. Draw in float64, and make the "
                "arrays of probabilities in float64 too."
            )
        of_diverging = self.passages.weights[:, -1].mean()
        if self.passages.plain_counts[-1] or of_diverging > _NEGLIGIBLE * self.down_to:
            doubts.append("Some runs diverge, or nearly so. They count as passing every c.")
        return doubts

    @property
    def notes(self) -> list[str]:
        """What a reader of these numbers must know."""
        missed_routes = (
            "Splitting may miss a route to a large gap, such as a coincidence of rare draws. Its "
            "numbers may then be too low: they can refute a bound, but never confirm one."
        )
        return [*self.doubts, missed_routes]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file, which `mcjax.load` reads.

        Args:
            path: The file. One that exists is replaced, whole or not at all.
        """
        import xarray

        passages = self.passages
        variables = {
            "level": passages.levels,
            "ensemble": np.array(self.ensembles),
            "weight": (("ensemble", "level"), passages.weights),
            "squared_weight": ("level", passages.squares),
            "plain_count": ("level", passages.plain_counts),
            "by_gap_alone": ("ensemble", passages.by_gap_alone),
        }
        attributes = {
            "horizon": self.horizon,
            "after": self.after,
            "down_to": self.down_to,
            "plain_runs": passages.plain_runs,
            "backend": self.backend,
            "settings": json.dumps(self.settings),
        }
        data = xarray.Dataset(variables, attrs=attributes)
        netcdf.write(data if self.routes is None else self.routes.added_to(data), path, KIND)

    def __repr__(self) -> str:
        return formatting.paragraphs(
            formatting.prose(self._headline()),
            formatting.table_text(self._constants()),
            formatting.notes_text(self.notes),
        )

    def _repr_html_(self) -> str:
        return html.for_notebook(
            html.headline(self._headline()),
            html.table(self._constants()),
            html.notes(self.notes),
        )

    def _headline(self) -> str:
        return (
            "Deep tail: the least c found for which gap <= c * envelope at every step from "
            f"{self.after + 1:,} to {self.horizon:,}, with probability 1 - delta "
            f"({formatting.counted(len(self.ensembles), 'ensemble')}, {self.backend} back end)."
        )

    def _constants(self) -> Table:
        deltas = sorted({*10.0 ** np.arange(-1, np.log10(self.down_to), -2), self.down_to})[::-1]
        interval = Column(f"{CONFIDENCE:.0%} interval", "interval")
        guaranteed = self.constant(deltas, splitting=False).high
        rows = []
        for delta, value, low, high, plain_high in zip(deltas, *self.constant(deltas), guaranteed):
            digits = formatting.digits_to_tell_apart(low, high)
            least = formatting.number(value, digits)
            limits = formatting.interval(low, high, digits)
            rows.append([f"{delta:.3g}", least, limits, formatting.upper_limit(plain_high, digits)])
        return Table([Column("delta"), Column("least c"), interval, formatting.GUARANTEED], rows)

    def _estimator(self, splitting: bool) -> Survival:
        if checks.one_of("splitting", splitting, [True, False]):
            return self._survival
        return Survival(self.passages, self.down_to, splitting=False)

    @functools.cached_property
    def _survival(self) -> Survival:
        return Survival(self.passages, self.down_to)


def check_size(ensembles: int, levels: int) -> None:
    """Refuse a tail that the memory cannot hold and evaluate."""
    checks.fits_in_memory(
        f"A tail of {ensembles:,} ensembles",
        ensembles * levels * _BYTES_PER_WEIGHT,
        "Take fewer ensembles.",
    )


def tail_from(data: "xarray.Dataset") -> DeepTail:
    """The tail that `DeepTail.save` wrote."""
    numbers = data["ensemble"].values.tolist()
    passages = Passages(
        levels=data["level"].values,
        weights=data["weight"].values,
        squares=data["squared_weight"].values,
        plain_counts=data["plain_count"].values,
        plain_runs=int(data.attrs["plain_runs"]),
        by_gap_alone=data["by_gap_alone"].values,
    )
    return DeepTail(
        ensembles=range(numbers[0], numbers[-1] + 1),
        horizon=int(data.attrs["horizon"]),
        after=int(data.attrs["after"]),
        down_to=float(data.attrs["down_to"]),
        backend=data.attrs["backend"],
        settings=json.loads(data.attrs["settings"]),
        passages=passages,
        routes=Routes.stored_in(data),
    )


def join_tails(tails: Sequence[DeepTail]) -> DeepTail:
    """One tail from those of adjacent ranges of ensembles, if they belong together."""
    tails = sorted(tails, key=lambda tail: tail.ensembles.start)
    for one, other in itertools.pairwise(tails):
        if one.ensembles.stop != other.ensembles.start:
            raise InputError(
                f"Joined ensembles must be adjacent; got {one.ensembles} and {other.ensembles}."
            )
        if (one.horizon, one.after, one.down_to) != (other.horizon, other.after, other.down_to):
            raise InputError("Joined tails must have the same steps, after and down_to.")
        if "renumbered" in one.settings | other.settings:
            raise InputError("A tail of an unfinished batch is renumbered. Finish the batch.")
        match = compare(one.settings, other.settings)
        if match.differs:
            raise InputError(f"The tails to join differ in their {match.value}.")
        if match == Match.UNKNOWN:
            warn("The tails to join were traced differently: check that they are of one problem.")
    return pooled(tails)


def pooled(tails: Sequence[DeepTail]) -> DeepTail:
    """Tails that are known to belong together as one, with its ensembles numbered in order."""
    check_size(sum(len(tail.ensembles) for tail in tails), len(tails[0].levels))
    passages = Passages.pooled([tail.passages for tail in tails])
    first = tails[0].ensembles.start
    return dataclasses.replace(
        tails[0],
        ensembles=range(first, first + len(passages.weights)),
        backend="+".join(sorted({name for tail in tails for name in tail.backend.split("+")})),
        passages=passages,
        routes=next((tail.routes for tail in tails if tail.routes is not None), None),
    )
