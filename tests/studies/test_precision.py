"""Studies compute in float64, and never take a gap's rounding error for a measurement."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY

import mcjax
from mcjax import chains, studies
from mcjax.engine import Rounding

pytestmark = pytest.mark.usefixtures("usual_promotion")


@pytest.fixture(autouse=True)
def _jax_default(_float64):
    with jax.enable_x64(False):
        yield


def contracting(gap, x_star=0.0):
    """Each step multiplies x - x* by 0.9 or 0.7, so (x - x*)^2 lies between 0.49^k and 0.81^k."""
    curvatures = jnp.array([1.0, 3.0])

    def grad(x, z, key):
        return curvatures[z] * (x - x_star)

    return mcjax.Problem(chains.iid(2), x0=float(x_star) + 1, grad=grad, gap=gap)


BOUNDS = {"false": lambda k: 0.3**k, "true": lambda k: 0.82**k, "loose": lambda k: 3 / k}


def tails(problem, steps, method=mcjax.sgd(0.1), **options):  # noqa: B008
    defaults = {"runs": 200, "steps": steps, "after": steps // 2, "bounds": BOUNDS}
    return studies.tails(problem, method, key=KEY, **defaults | options)


def verdicts(report):
    return [report[name].verdict for name in BOUNDS]


def test_a_gap_that_underflows_in_float32_is_measured_in_float64():
    report = tails(contracting(jnp.square), 500)
    assert verdicts(report) == ["violated", "holds", "holds"]
    assert 0.49**500 < report["quantile 0.5"].value < 0.81**500
    assert not jax.config.jax_enable_x64


X_STAR = np.float32(1 / 3)
LOST = {
    "underflow in float32": (jnp.square, 0.0, 1000, "float32"),
    "underflow": (jnp.square, 0.0, 8000, None),
    "underflow inside a root": (lambda x: jnp.sqrt(x**2) ** 2, 0.0, 8000, None),
    "cancellation in float32": (lambda x: (x**2 + 1e4) - 1e4, 0.0, 200, "float32"),
    "cancellation": (lambda x: (x**2 + 1e4) - 1e4, 0.0, 400, None),
    "cancellation in a function": (lambda x: 2 * jnp.log(jnp.cosh(x)), 0.0, 400, None),
    "an iterate that stalls": (lambda x: (x - 1 / 3) ** 2, 1 / 3, 1000, None),
    "a clamp at 0": (lambda x: jnp.maximum((x**2 + 1e4) - (1e4 + 1e-11), 0), 0.0, 400, None),
    "x* made in float32": (lambda x: (x - X_STAR) ** 2, 1 / 3, 400, None),
    "f* made in float32": (lambda x: x**2 + 1 / 3 - float(X_STAR) + 1e-8, 0.0, 400, None),
}


@pytest.mark.parametrize("case", LOST)
def test_a_gap_at_its_rounding_error_decides_only_what_it_can(case):
    gap, x_star, steps, precision = LOST[case]
    report = tails(contracting(gap, x_star), steps, precision=precision)
    assert verdicts(report) == ["inconclusive", "inconclusive", "holds"]
    median = report["quantile 0.5"]
    assert np.isnan(median.value)
    assert median.high >= 0.49**steps
    assert any("rounding error" in note for note in report.notes)


class KeepsItsGap(mcjax.Process):
    def init(self, key):
        return 1.0, 1.0

    def step(self, key, k, state):
        x = 0.8 * state[0]
        return x, (x**2 + 1e4) - 1e4

    def observe(self, state):
        return {"gap": state[1]}


def test_rounding_inside_the_steps_counts_too():
    shifts = jnp.array([1.0, -1.0])
    field_cancels = mcjax.Problem(
        chains.iid(1), x0=1.0, loss=lambda x, z: jnp.mean((x - shifts) ** 2), gap=jnp.square
    )
    for report in (tails(field_cancels, 400), tails(KeepsItsGap(), 400, method=None)):
        assert verdicts(report) == ["inconclusive", "inconclusive", "holds"]


def test_functions_that_only_trace_in_float32_still_run():
    zero = jnp.zeros(())
    problem = contracting(lambda x: jax.lax.cond(x > 2, lambda: zero, lambda: x**2))
    report = tails(problem, 1000)
    assert verdicts(report) == ["inconclusive", "inconclusive", "holds"]
    assert "computed in float32" in report.notes[-1]


def test_a_rare_event_that_float32_draws_inflate_refutes_nothing():
    rare = jnp.array(1e-13)

    def verdict(probability):
        def grad(x, z, key):
            return x - 100.0 * jax.random.bernoulli(key, probability(), (64,)).any()

        problem = mcjax.Problem(chains.iid(1), x0=0.0, grad=grad, gap=jnp.square)
        options = {"runs": 5000, "steps": 400, "delta": 1e-8, "splitting": False}
        report = tails(problem, after=0, bounds={"mine": lambda k: 1.0}, **options)
        return report["mine"]

    in_float32 = verdict(lambda: rare)
    assert in_float32.value > 0
    assert in_float32.verdict == "inconclusive"
    assert "p.astype(float)" in in_float32.detail
    assert verdict(lambda: rare.astype(float)).value == 0


def test_a_summary_gives_the_verdicts_of_its_runs():
    result = tails(contracting(lambda x: (x**2 + 1e4) - 1e4), 400, after=0).results["gap"]
    summary = studies.Summary.of(result)
    found = [summary.crossing(name, 0.05).verdict for name in BOUNDS]
    assert found == ["violated", "inconclusive", "holds"]


def test_the_rounding_of_a_float32_optimum_is_no_bias():
    shifts = 1 / 3 + np.array([1e-6, -1e-6])
    problem = mcjax.problems.ReadyProblem(
        chains.iid(2),
        x0=1 / 3,
        grad=lambda x, z, key: x - jnp.asarray(shifts)[z],
        gap=lambda x: (x - X_STAR) ** 2,
        x_star=X_STAR,
        constants=mcjax.theory.pl.Constants(mu=1, L=1),
    )
    report = studies.bias(problem, [0.1, 0.2], runs=2000, steps=2000, key=KEY)
    assert np.all(report.curves["|bias|"]["SGD"].low == 0)


def test_a_violation_before_the_gap_is_lost_still_counts():
    report = tails(contracting(lambda x: (x**2 + 1e4) - 1e4), 400, after=0)
    assert verdicts(report) == ["violated", "inconclusive", "holds"]


def test_means_rates_and_comparisons_are_unresolved_at_the_rounding_error():
    problem = contracting(lambda x: (x**2 + 1e4) - 1e4)
    options = {"key": KEY, "runs": 200, "steps": 400}
    late = {"false": lambda k: jnp.where(k > 200, 0.3**k, 1), "loose": lambda k: 3 / k}
    report = studies.convergence(problem, mcjax.sgd(0.1), mean_bounds=late, **options)
    assert [report[name].verdict for name in late] == ["inconclusive", "holds"]
    assert np.isnan([report["mean"].value, report["rate"].value]).all()
    assert "envelope" not in report

    compared = studies.compare(problem, {"a": mcjax.sgd(0.1), "b": mcjax.sgd(0.2)}, **options)
    assert np.isnan(compared["a"].value)
    assert compared["a - b"].low < 0 < compared["a - b"].high


def test_the_level_is_that_of_the_spacing_of_the_floats():
    result = tails(contracting(lambda x: (x**2 + 1e4) - 1e4), 400).results["gap"]
    assert np.spacing(1e4) <= Rounding.of(result.settings).gap <= 20 * np.spacing(1e4)


class Shrinking(mcjax.Process):
    x0: jax.Array
    is_noisy: bool

    def init(self, key):
        return self.x0

    def step(self, key, k, x):
        return x * (0.7 + 0.2 * jax.random.uniform(key) if self.is_noisy else 0.8)

    def observe(self, x):
        return {"gap": x**2}


@pytest.mark.parametrize("is_noisy", [False, True])
def test_a_state_made_in_float32_is_widened(is_noisy):
    report = tails(Shrinking(jnp.ones(()), is_noisy), 500, method=None)
    assert verdicts(report) == ["violated", "holds", "holds"]
    assert report.results["gap"].final.dtype == np.float64


def test_a_memory_made_in_float32_follows_the_iterate():
    zero = jnp.zeros(())

    class Momentum(mcjax.Method):
        def init(self, x0, oracle):
            return x0, zero

        def step(self, key, k, state, oracle):
            x, _ = state
            move = 0.1 * oracle.field(x)
            return x - move, move

        def output(self, state):
            return state[0]

    assert verdicts(tails(contracting(jnp.square), 500, Momentum()))[:2] == ["violated", "holds"]


def test_another_precision_is_refused():
    with pytest.raises(mcjax.InputError, match="precision"):
        tails(contracting(jnp.square), 10, precision="float16")
