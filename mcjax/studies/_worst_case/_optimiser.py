"""One restart of the search: CMA-ES on the unit cube, and a final round among its best points."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.stats import rankdata

from mcjax._util.errors import InputError
from mcjax.studies._worst_case._outcome import Restart
from mcjax.studies._worst_case._scores import Candidate, Scorer

FINALISTS = 4

_FINAL_EFFORT = 4
_LEAST_POPULATION = 8
# Worst cases tend to lie on the box's faces. So the optimiser roams a larger cube, and its points
# are clipped, which puts a fair share of them exactly there.
_MARGIN = 0.2
_FIRST_SPREAD = 0.3
_LAST_SPREAD = 1e-4
_NEAR_A_FACE = 0.1
_MOST_DRAWS = 50  # for one place in a generation, while they fall outside the hypotheses


class Budget(NamedTuple):
    """That of one restart."""

    population: int
    generations: int

    @staticmethod
    def of(evaluations: float, dimension: int) -> "Budget":
        population = max(4 + int(3 * math.log(dimension)), _LEAST_POPULATION)
        return Budget(population, max(round(evaluations / population), 1))

    @property
    def evaluations(self) -> int:
        return self.population * self.generations + FINALISTS


def restart(
    number: int,
    scorer: Scorer,
    budget: Budget,
    known_point: np.ndarray,
    key: jax.Array,
    final_key: jax.Array,
) -> Restart:
    """Search from the best of some random points.

    Args:
        known_point: One within the hypotheses, in case chance finds no other.
        key: The source of this restart's points and runs. A generation shares its random numbers.
        final_key: That of the final round, which all restarts share so that their scores compare.
    """
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    dimension = len(known_point)
    # CMA-ES needs two dimensions, so a single one gets a second that is ignored.
    width = max(dimension, 2)

    def in_box(drawn: np.ndarray) -> np.ndarray:
        return np.clip(drawn[:dimension], 0, 1)

    def generation(draw: Callable[[], np.ndarray], place: int) -> tuple[list, np.ndarray]:
        own_key = jax.random.fold_in(key, place)
        members = [
            _admissible(draw, lambda drawn: scorer.candidate(in_box(drawn), own_key))
            for _ in range(budget.population)
        ]
        drawn, candidates = zip(*members)
        return list(drawn), scorer.scores(candidates)

    drawn, scores = generation(lambda: rng.uniform(-_MARGIN, 1 + _MARGIN, width), 0)
    is_lost = scores.max() == -math.inf
    strategy = _strategy(
        np.resize(known_point, width) if is_lost else drawn[scores.argmax()], budget, rng
    )
    points = [[in_box(each) for each in drawn]]
    history = [scores]
    while len(history) < budget.generations and np.ptp(points[-1], axis=0).max() > _LAST_SPREAD:
        drawn, scores = generation(lambda: strategy.ask(1)[0], len(history))
        strategy.tell(drawn, rankdata(-scores).tolist())  # a rank is finite even if runs diverge
        points.append([in_box(each) for each in drawn])
        history.append(scores)

    best_first = np.concatenate(points)[np.argsort(-np.concatenate(history), kind="stable")]
    favourites = [in_box(strategy.result.xfavorite), best_first[0]]
    proposed = [*map(_on_near_faces, favourites), *favourites, *best_first, known_point]
    point, score = _final_round(scorer, proposed, final_key)
    best_scores = [float(scores.max()) for scores in history]
    return Restart(number, best_scores, point.tolist(), score, **vars(scorer.tally))


def _admissible(
    draw: Callable[[], np.ndarray], prepare: Callable[[np.ndarray], Candidate | None]
) -> tuple[np.ndarray, Candidate | None]:
    """A point within the hypotheses, or else the last that was drawn."""
    for _ in range(_MOST_DRAWS - 1):
        drawn = draw()
        if (candidate := prepare(drawn)) is not None:
            return drawn, candidate
    drawn = draw()
    return drawn, prepare(drawn)


def _strategy(start: np.ndarray, budget: Budget, rng: np.random.Generator) -> Any:
    import cma  # only here, since it takes most of a second

    options = {
        "bounds": [-_MARGIN, 1 + _MARGIN],
        "popsize": budget.population,
        "randn": lambda *shape: rng.standard_normal(shape),
        "seed": math.nan,  # which leaves NumPy's global generator alone
        "verbose": -9,
        "signals_filename": "",
    }
    return cma.CMAEvolutionStrategy(start, _FIRST_SPREAD, options)


def _on_near_faces(point: np.ndarray) -> np.ndarray:
    return np.where(np.minimum(point, 1 - point) < _NEAR_A_FACE, point.round(), point)


def _final_round(
    scorer: Scorer, proposed: list[np.ndarray], key: jax.Array
) -> tuple[np.ndarray, float]:
    """The best of the first admissible points, on new runs. Their earlier scores were lucky."""
    finalists: dict[tuple[float, ...], Candidate] = {}
    for point in dict.fromkeys(tuple(point.tolist()) for point in proposed):
        if (candidate := scorer.candidate(np.array(point), key, _FINAL_EFFORT)) is not None:
            finalists[point] = candidate
        if len(finalists) == FINALISTS:
            break
    scores = scorer.scores(list(finalists.values()), _FINAL_EFFORT)
    if scores.max(initial=-math.inf) == -math.inf:
        raise InputError(
            f"No instance could be evaluated. The first failure was {scorer.tally.first_failure}"
        )
    return np.array(list(finalists)[scores.argmax()]), float(scores.max())
