"""The trivial bounds of the stability paper's studies, against closed forms and grids in NumPy."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy.special import expit
from support import KEY

from mcjax import chains, problems, studies
from mcjax.studies.stability_paper._sweep import plan_series
from mcjax.studies.stability_paper._trivial_bounds import LargestValues, visited_states

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(12, 2))
LABELS = np.sign(FEATURES[:, 0] + RNG.normal(size=12))
SEED = 0


def point_of(task, n, steps, size, chain=chains.iid):
    (point,) = plan_series(task, {"only": chain}, n, steps, size, None)["only"]
    return point


def in_turn(n):
    return chains.finite(np.roll(np.eye(n), 1, axis=1))


def disc(radius):
    lengths = np.linspace(0, radius, 200)[:, None]
    angles = np.linspace(0, 2 * np.pi, 720)
    return np.stack([lengths * np.cos(angles), lengths * np.sin(angles)], axis=-1).reshape(-1, 2)


def margins(task, rows, radius):
    return disc(radius) @ (task.population[rows, :-1] * task.population[rows, -1:]).T


def test_the_excess_risk_is_largest_where_the_domain_or_the_steps_end():
    task = problems.linear_model(FEATURES, LABELS, radius=2)
    largest = LargestValues()

    def risks(radius):
        return np.logaddexp(0, -margins(task, slice(None), radius)).mean(axis=1)

    # The average of 9 steps of 0.1 is at most 0.5 from the start.
    for size, radius in ((0.1, 0.5), (1.0, 2)):
        found = largest.at(point_of(task, 4, 9, size), {"excess_risk"})["excess_risk"]
        assert found == pytest.approx(risks(radius).max() - risks(2).min(), rel=1e-3)


def test_the_squared_gradient_is_that_of_the_fixed_data_set():
    task = problems.linear_model(FEATURES, LABELS, "sigmoid")
    point = point_of(task, 6, 40, 0.4)
    rows = point.members(SEED)
    signed = task.population[rows, :-1] * task.population[rows, -1:]

    def on_grid(radius):
        losses = expit(-margins(task, rows, radius))
        return np.sum((losses * (1 - losses) @ signed / len(rows)) ** 2, axis=1).max()

    found = LargestValues(SEED).at(point, {"least_squared_gradient", "mean_squared_gradient"})
    assert found["least_squared_gradient"] == pytest.approx(on_grid(0.1), rel=1e-3)
    assert found["mean_squared_gradient"] == pytest.approx(on_grid(4), rel=1e-3)


def test_the_duality_gap_matches_a_grid_of_outputs_and_replies():
    A, b, c = np.random.default_rng(1).normal(size=(3, 5, 1))
    task = problems.saddle_family(A[..., None], b, c, radii=(1, 2), rho=0.5, kappa=0.1)
    point = point_of(task, 8, 100, 1.0)
    A, b, c = task.population[point.members(SEED)].mean(axis=0)
    w, v = np.meshgrid(np.linspace(-1, 1, 801), np.linspace(-2, 2, 801))
    risk = w * A * v + b * w - c * v - 0.25 * v**2 + 0.1 * (abs(w) - abs(v))
    found = LargestValues(SEED).at(point, {"strong_empirical_gap", "strong_gap_tail"})
    exact = risk.max(axis=0).max() - risk.min(axis=1).min()
    assert list(found.values()) == pytest.approx([exact, exact], rel=1e-4)


def test_a_rule_that_sees_the_data_set_can_fit_its_noise():
    """With the loss z w, the most is the reach times the mean size of the mean of n signs."""
    task = problems.nearly_tight("linear", steps=9, step_size=0.1)
    largest = LargestValues()
    found = largest.at(point_of(task, 1, 9, 0.1), {"stability", "generalization_gap"})
    # Two outputs can be 1 apart, and half of all redrawn examples are others.
    assert found == pytest.approx({"stability": 0.5, "generalization_gap": 0.5})
    point = point_of(task, 64, 99, 0.01, in_turn)
    gap = largest.at(point, {"generalization_gap"})["generalization_gap"]
    mean, deviation = np.sqrt([2 / np.pi / 64, (1 - 2 / np.pi) / 64])
    assert gap / 0.5 == pytest.approx(mean, abs=4.9 * deviation / 8)  # of 64 data sets, at 1e-6


def test_a_rule_cannot_use_the_examples_that_its_chain_never_visits():
    task = problems.nearly_tight("linear", steps=1, step_size=0.5)
    found = LargestValues().at(point_of(task, 64, 1, 0.5), {"stability", "generalization_gap"})
    assert found == pytest.approx({"stability": 0.5 / 64, "generalization_gap": 0.5 / 64})


@pytest.mark.parametrize(("steps", "visited"), [(1, 1), (1030, 1030), (5000, 1500)])
def test_a_rotation_visits_a_new_state_at_each_step(steps, visited):
    assert visited_states(in_turn(1500), steps) == visited


def test_a_sticky_chain_visits_what_its_fresh_draws_do():
    n, steps = 4096, 2048
    missed = (1 - 1 / n) * (1 - 0.1 / n) ** (steps - 1)
    # By Efron and Stein, since only a step that redraws can change the count, and only by 1.
    deviation = np.sqrt(2 * 0.1 * steps / 64)
    found = visited_states(chains.sticky(n, 0.9), steps)
    assert found == pytest.approx(n * (1 - missed), abs=4.9 * deviation)
    assert visited_states(chains.sticky(n, 0.8), steps) > n * (1 - missed) + 4.9 * deviation


def test_both_players_can_fit_the_noise():
    task = problems.nearly_tight("linear saddle", steps=9, step_size=0.1)
    found = LargestValues().at(point_of(task, 1, 9, 0.1), {"weak_generalization_gap"})
    assert found["weak_generalization_gap"] == pytest.approx(2 * 0.5)


def test_a_bound_that_a_reversed_gradient_meets_is_vacuous():
    task = problems.linear_model(FEATURES, FEATURES[:, 0] > 0)
    uphill = jax.grad(lambda w, row: -task.loss(w, row))
    reversed_task = dataclasses.replace(task, grad=uphill)
    sticky = {"sticky": chains.sticky(8, 0.5)}

    def finding(task, steps):
        return studies.optimization(task, sticky, key=KEY, runs=16, steps=steps)["Theorem B.1"]

    too_short = finding(reversed_task, 256)
    assert too_short.high < too_short.bound < task.constants.G * task.constants.diameter
    assert too_short.verdict == "vacuous"
    assert finding(reversed_task, 8192).verdict == "violated"
    assert finding(task, 8192).verdict == "holds"
