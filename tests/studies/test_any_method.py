"""Methods and processes of a user's own, in every study."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY, harmonic, means_agree, sign_problem

import mcjax
from mcjax import chains, problems, studies
from mcjax.theory import pl
from mcjax.theory.stability import Constants

SIGN = pl.Constants(mu=1, L=1, Lg=1, A=2, B=0, C=2, d=1, t=2.5)


class Plain(mcjax.Method):
    """SGD, in a state whose first part is no iterate and is never finite."""

    schedule: object

    def init(self, x0, oracle):
        return jnp.asarray(jnp.inf), x0

    def step(self, key, k, state, oracle):
        unused, x = state
        size = self.schedule(k.astype(float))
        return unused, jax.tree.map(lambda x, field: x - size * field, x, oracle.field(x))

    def output(self, state):
        return state[1]


class Rated(Plain):
    def expected_rate(self):
        return lambda k: 1 / (k + 10)


class Table(mcjax.Method):
    """Moves against the mean of a table of all gradients, which it fills at the start."""

    def init(self, x0, oracle):
        states = jnp.arange(len(oracle.law))
        return x0, jax.vmap(lambda z: oracle.field(x0, z))(states)

    def step(self, key, k, state, oracle):
        x, table = state
        return x - 0.1 * table.mean(), table

    def output(self, state):
        return state[0]


class Noisy(mcjax.Method):
    """SGD with noise from its step's key and from a key in its state."""

    def init(self, x0, oracle):
        return x0, jax.random.key(0)

    def step(self, key, k, state, oracle):
        x, own_key = state
        noise = jax.random.normal(key) + jax.random.normal(own_key)
        return x - 0.1 * oracle.field(x) + noise, own_key

    def output(self, state):
        return state[0]


class Falling(mcjax.Process):
    """Its gap is exactly scale * U / (k + 1), with one uniform U for each run."""

    scale: float = 1.0

    def init(self, key):
        return jax.random.uniform(key), 1.0

    def step(self, key, k, state):
        uniform, count = state
        return uniform, count + 1

    def observe(self, state):
        uniform, count = state
        return {"gap": self.scale * uniform / count}


def near(finding, truth):
    """Within twice the 99% half-width, which is beyond a false-alarm rate of 1e-6."""
    return abs(finding.value - truth) < finding.high - finding.low


def linear(method, chain=None, **options):
    """The loss z x with a sign z: a redrawn example differs by 1 on average."""
    options = {"x0": 0.0, "key": KEY, "runs": 4000, "steps": 4, "indices": 2} | options
    return studies.stability(
        lambda x, z: z * x, [-1.0, 1.0], chain or chains.iid(16), method, **options
    )


def test_examples_that_the_path_never_visits_count_in_the_stability(backend):
    report = linear(Table(), chains.lazy_cycle(16), backend=backend)
    truth = 4 * 0.1 / 16  # each example has the weight 1/16 in every step
    assert near(report["stability"], truth)
    assert near(report["generalization_gap"], truth)
    assert not near(report["stability"], truth * 4 / 16)  # at most 4 of the 16 are visited


def test_twins_share_the_methods_noise_and_runs_do_not():
    report = linear(Noisy())
    assert near(report["stability"], 4 * 0.1 / 16)
    (result,) = report.results.values()
    x, _ = result.final.own
    # Four steps' own noise, four times one draw, and four signs of which 3/4 of a pair coincide.
    assert means_agree(x**2, 4 + 16 + 0.01 * (4 + 12 / 16))


def test_a_method_of_ones_own_plays_a_game_as_sgda_does():
    def study(method, **options):
        return studies.stability(
            lambda pair, z: pair[0] * pair[1] + z * (pair[0] + pair[1]),
            [-1.0, 1.0],
            chains.iid(3),
            method,
            x0=(1.0, 1.0),
            key=KEY,
            runs=8,
            steps=6,
            indices="all",
            **options,
        )["stability"].value

    assert study(Plain(lambda k: 0.1), saddle=True) == pytest.approx(study(mcjax.sgda(0.1)))


def test_a_twin_diverges_by_its_iterate():
    with pytest.warns(mcjax.SimulationWarning, match="diverged"):
        report = linear(Plain(lambda k: jnp.inf), runs=4)
    assert report["stability"].value == np.inf


def test_generalization_measures_another_method_and_judges_no_theorem():
    task = problems.nearly_tight("linear", steps=8, step_size=0.1)
    report = studies.generalization(
        task,
        key=KEY,
        runs=4000,
        n=16,
        steps=8,
        schedule=0.1,
        method=lambda schedule: Plain(schedule),
    )
    assert near(report["stability"], 8 * 0.1 / 16)
    assert not near(report["stability"], 4.5 * 0.1 / 16)  # that of the paper's average
    theorem = report["Theorem 1"]
    assert (theorem.value, theorem.bound) == (report["stability"].value, None)
    assert "It needs: the paper's method" in theorem.detail
    assert {finding.verdict for finding in report.values()} == {None, "not applicable"}


@pytest.mark.parametrize("convex", [True, False])
def test_optimization_measures_another_method(convex):
    constants = Constants(G=1, L=1, f0=0.5, B=1, D0=1, convex=convex)
    task = problems.Learning(
        lambda w, z: (w - z) ** 2 / 2, [1.0], x0=0.0, x_star=1.0, constants=constants
    )
    report = studies.optimization(task, key=KEY, runs=2, n=2, steps=5, method=Plain(lambda k: 0.5))
    squares = 0.25 ** np.arange(1, 6)
    if convex:
        assert report["optimization_error"].value == pytest.approx(squares[-1] / 2)
    else:
        assert report["mean_squared_gradient"].value == pytest.approx(squares.mean())
    assert {finding.verdict for finding in report.values()} == {None, "not applicable"}


def test_the_envelope_has_a_verdict_only_with_an_expected_rate():
    schedule = mcjax.schedules.harmonic(2, 10)
    problem = sign_problem(constants=SIGN)
    ours, rated, plain = (
        studies.convergence(problem, method, key=KEY, runs=200, steps=100)
        for method in (harmonic(2, 10), Rated(schedule), Plain(schedule))
    )
    assert plain["mean"].value == pytest.approx(ours["mean"].value)
    assert rated["envelope_constant"].value == pytest.approx(ours["envelope_constant"].value)
    assert rated["envelope"].verdict == ours["envelope"].verdict is not None
    assert plain["envelope"].verdict is None
    sups = plain.results["gap"].sup("log(k/delta) shape", after=10)[100:]
    assert plain["envelope"].value == np.mean(sups > plain["envelope_constant"].value)
    assert "It needs: plain SGD" in plain["Theorem B.1"].detail


def test_the_constants_are_checked_along_any_methods_path():
    problem = sign_problem(constants=dataclasses.replace(SIGN, Lg=0.4))
    report = studies.pathwise(problem, Plain(lambda k: 0.1), key=KEY, runs=20, steps=20)
    assert report["Lg"].value == pytest.approx(1 / 0.4)
    assert (report["Lg"].verdict, report["Lemma C.1"].verdict) == ("violated", "holds")
    assert not {"Lemma 4.2", "Lemma C.9"} & set(report)


def test_a_process_converges_at_its_known_rate():
    mean_bounds = {"true": lambda k: 0.6 / (k + 1), "false": lambda k: 0.4 / (k + 1)}
    report = studies.convergence(Falling(), key=KEY, runs=2000, steps=1000, mean_bounds=mean_bounds)
    assert near(report["mean"], 0.5 / 1001)
    assert report["rate"].value == pytest.approx(-1, abs=0.01)
    assert [report[name].verdict for name in mean_bounds] == ["holds", "violated"]


def test_a_process_has_its_known_tail():
    report = studies.tail_growth(Falling(), key=KEY, runs=2000, steps=3, deltas=[0.5, 0.1])
    assert near(report["quantile"], 0.9 * 3 / 4)
    assert not near(report["quantile"], 0.9)
    assert report.notes[0].endswith("the envelope is c/k.")


def test_the_mixing_study_takes_a_process_or_a_method():
    options = {"key": KEY, "runs": 20, "times": [2, 4], "k0_scale": 1, "steps_per_k0": 2}
    report = studies.mixing_scaling(
        lambda chain: Falling(chain.analysis.summed_distance**3), 2, **options
    )
    assert report["mean_exponent"].value == pytest.approx(3 + np.log2((48 / 33) / (12 / 9)))
    assert "those of (k+k0) gap" in report.notes[-1]

    def sign(chain):
        return problems.quadratic(chain, [1, 1], [1, -1])

    with pytest.raises(mcjax.InputError, match="must follow its schedule"):
        studies.mixing_scaling(sign, 2, method=mcjax.sgd(0.01), **options)
    halved = studies.mixing_scaling(
        sign, 2, a=4, method=lambda schedule: Plain(lambda k: schedule(k) / 2), **options
    )
    ours = studies.mixing_scaling(sign, 2, a=2, **options)
    means = [report.curves["(k+k0) gap"]["mean"].value for report in (halved, ours)]
    np.testing.assert_allclose(*means)


def test_a_users_method_has_its_stability_on_a_chain_that_visits_few_examples():
    """On the loss z x with rows -1 and 1, a visit to a changed row moves the twin by 2 * size."""
    method = Plain(mcjax.schedules.constant(0.1))
    options = {"key": KEY, "x0": 0.0, "runs": 400, "steps": 50}
    cycle = mcjax.chains.lazy_cycle(10**4)
    report = studies.stability(jnp.multiply, [-1.0, 1.0], cycle, method, **options)
    (result,) = report.results.values()
    assert means_agree(result["stability"], 0.1 * 50 / 10**4)
    assert not means_agree(result["stability"], 0.05 * 50 / 10**4)


TASK = problems.Learning(jnp.multiply, [1.0], x0=0.0)


@pytest.mark.parametrize(
    ("study", "arguments", "options", "message"),
    [
        (studies.convergence, (Falling(), Table()), {}, "leave the method out"),
        (studies.convergence, (Falling(),), {"constants": SIGN}, "takes no constants"),
        (studies.generalization, (TASK,), {"method": Table(), "schedule": 1}, "own step sizes"),
        (studies.generalization, (TASK,), {"method": "adam"}, "must be a function"),
        (studies.generalization, (TASK,), {"method": id, "schedule": 1}, "must be a mcjax.Method"),
    ],
)
def test_what_cannot_be_run_is_refused(study, arguments, options, message):
    with pytest.raises(mcjax.InputError, match=message):
        study.plan(*arguments, runs=9, steps=10, **options)
