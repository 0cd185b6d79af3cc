"""Deep tails against exact probabilities, and what they say where they cannot know."""

import dataclasses
import tracemalloc

import check_tail_coverage
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from deep_cases import EXACT, case, noisy, pareto_from_the_ends, setting, symmetric_pareto
from scipy import stats
from support import FALSE_ALARM, KEY, assert_same_sums, means_agree, sign_problem

import mcjax
from mcjax._util import checks
from mcjax._util.errors import quiet
from mcjax.engine import Splitter
from mcjax.engine.splitting import _resampling, _stretch
from mcjax.stats._means import least_mean_of_weights, mean_of_weights

SURE = 1 - FALSE_ALARM


class Walk(mcjax.Process):
    """After k steps it is normal with the variance k, and its drift is drawn with its data."""

    drifts: tuple = (0.0,)
    dtype: type = float

    def data(self, key):
        return jax.random.choice(key, jnp.array(self.drifts))

    def init(self, key, drift):
        return 0.0

    def step(self, key, k, x, drift):
        return x + drift + jax.random.normal(key, dtype=self.dtype).astype(float)

    def observe(self, x, drift):
        return {"gap": x}


def walk(process=None, steps=25, **options):
    """S is the walk's last place in standard deviations."""
    window = {"steps": steps, "after": steps - 1, "envelope": jnp.sqrt}
    defaults = {"key": KEY, "ensembles": 32, "down_to": 1e-6}
    return mcjax.deep_tail(process or Walk(), **window | defaults | options)


def contains(estimate, truth):
    return bool(np.all((estimate.low <= truth) & (truth <= estimate.high)))


@pytest.fixture(scope="module")
def tail():
    return walk()


def test_a_process_with_data_has_its_exact_tail_on_every_back_end(backend):
    tail = walk(Walk(drifts=(0.0, 0.2)), backend=backend)
    c = np.array([1.0, 3.3, 4.5, 5.5])
    estimate = tail.survival(c, confidence=SURE)
    assert tail.backend == backend
    assert contains(estimate, (stats.norm.sf(c) + stats.norm.sf(c - 1)) / 2)
    assert stats.norm.sf(c[-1] - 0.5) < estimate.low[-1]  # as if copies took others' data
    assert np.all(tail.survival(c).high < 2 * estimate.value)


def test_the_constant_inverts_the_probability(tail):
    deltas = np.array([0.3, 1e-3, 1e-6])
    constant = tail.constant(deltas, confidence=SURE)
    assert contains(constant, stats.norm.isf(deltas))
    assert np.all(constant.high - constant.low < 0.5)
    np.testing.assert_allclose(tail.survival(constant.value).value, deltas, rtol=0.05)


def test_an_unreached_level_is_unresolved_and_never_zero(tail):
    value, low, high = tail.survival(30.0)
    assert np.isnan(value)
    assert low == 0
    assert 0 < high < 1e-6
    value, low, high = tail.constant(1e-40)
    assert np.isnan(value)
    assert 4.7 < low < stats.norm.isf(1e-40) < high == np.inf
    assert "may miss a route" in repr(tail)
    assert "may miss a route" in tail._repr_html_()
    assert np.isnan([tail.survival(-1.0).value, tail.constant(0.9).value]).all()


def test_a_key_gives_one_answer_however_the_work_is_shared_and_stored(tail, tmp_path):
    with quiet():  # so few resolve little
        parts = [walk(ensembles=range(6, 32)), walk(ensembles=6, threads=1)]
        other_key = walk(ensembles=range(6, 32), key=jax.random.key(1))
    assert "at least 16 ensembles" in parts[1].doubts[0]
    parts[1].save(tmp_path / "first.nc")
    joined = mcjax.join([parts[0], mcjax.load(tmp_path / "first.nc")])
    assert joined.ensembles == range(32)
    assert_same_sums(joined.passages.weights, tail.passages.weights)
    assert_same_sums(joined.survival([1.0, 4.0]), tail.survival([1.0, 4.0]))
    with pytest.raises(mcjax.InputError, match="differ in their key"):
        mcjax.join([parts[1], other_key])
    with pytest.raises(mcjax.InputError, match="adjacent"):
        mcjax.join([tail, tail])


def test_it_computes_in_float64_and_warns_of_draws_that_are_not(tail):
    with jax.enable_x64(False):
        assert_same_sums(walk().survival(4.5), tail.survival(4.5))
    with pytest.warns(mcjax.SimulationWarning, match="float32, which knows no probability below"):
        walk(Walk(dtype=np.float32), down_to=1e-4)


class Hidden(Walk):
    """The gap shows the walk at its last step only, and its state is scrambled."""

    def init(self, key, drift):
        return jnp.uint64(0), 0.0

    def step(self, key, k, state, drift):
        x = super().step(key, k, place_of(state), drift)
        bits = jax.lax.bitcast_convert_type(x, jnp.uint64)
        return bits << 48 | bits >> 16, jnp.where(k == 24, x, 0.0)

    def observe(self, state, drift):
        return {"gap": state[1]}


def place_of(state):
    return jax.lax.bitcast_convert_type(state[0] << 16 | state[0] >> 48, float)


def test_a_score_steers_where_the_usual_ones_cannot():
    options = {"down_to": 1e-7, "ensembles": 32}
    with pytest.warns(mcjax.SimulationWarning, match="resolved down to .* a score of your own"):
        blind = walk(Hidden(), **options)
    assert np.isnan(blind.survival(5.2).value)
    steered = walk(Hidden(), **options, score=lambda k, state: place_of(state))
    assert steered.reach < 1e-7
    assert contains(steered.survival(5.2, confidence=SURE), stats.norm.sf(5.2))


def test_a_harder_problem_gets_larger_ensembles(tail):
    harder = walk(steps=8, down_to=1e-12, ensembles=64)
    assert harder.settings["ensemble_runs"] > tail.settings["ensemble_runs"]
    assert harder.reach < 1e-12
    assert contains(harder.survival(7.0, confidence=SURE), stats.norm.sf(7))


def test_a_width_sets_the_effort():
    tail = walk(ensembles=None, width=0.05, down_to=1e-4)
    value, low, high = tail.survival(stats.norm.isf(1e-4))
    assert len(tail.ensembles) > 64
    assert 0.95 * value < low < high < 1.05 * value


@pytest.mark.parametrize(("k0", "steps", "after"), [(10, 200, 0), (2000, 400, 0), (50, 300, 299)])
@pytest.mark.parametrize("noise", [symmetric_pareto, pareto_from_the_ends])
def test_no_upper_limit_lies_below_the_probability_of_one_big_jump(k0, steps, after, noise):
    problem = noisy(np.ones(1), noise)
    with quiet():
        options = {"after": after, "down_to": 1e-9, "ensembles": 32}
        tail = mcjax.deep_tail(**setting(problem, k0, steps, **options), key=KEY)
    c = np.geomspace(30, 1e12, 400)
    # The last step that counts takes the noise of step j times this. By symmetry, the other
    # noises do not make a jump smaller with a probability of at least a half.
    k = np.arange(steps)
    sizes = 2 / (k + k0)
    if after:
        factors = sizes * np.r_[np.cumprod(1 - sizes[:0:-1])[::-1], 1] * np.sqrt(steps + k0)
    else:
        factors = sizes * np.sqrt(k + 1 + k0)
    jumps = (np.sqrt(2 * c)[:, None] / factors) ** -2.5
    one_jump = -np.expm1(np.log1p(-jumps).sum(axis=1))
    _, low, high = tail.survival(c, confidence=SURE)
    assert np.all(high >= one_jump * np.where(one_jump > 1e-3, 0.5, 1))
    deep = np.argmax(one_jump < 1e-9)  # there, one jump is all
    if noise is symmetric_pareto:  # its jumps lie in the middle of a uniform draw
        assert tail.reach > 1e-6
        assert tail.constant(1e-9).high == np.inf
    else:
        assert one_jump[deep] / 4 < low[deep] < one_jump[deep]


@pytest.mark.parametrize(
    ("matrix", "probability"),
    [
        ([[1 - 1e-10, 0, 1e-10], [1, 0, 0], [1, 0, 0]], 59e-10),
        ([[1 - 4e-5, 4e-5, 0], [1 - 4e-5, 0, 4e-5], [1, 0, 0]], 57 * 16e-10),
    ],
)
def test_a_transition_too_rare_for_plain_runs_is_found_and_within_their_limit(matrix, probability):
    def grad(x, z, key):
        return x - jax.random.normal(key) - jnp.where(z == 2, 1e3, 0)

    chain = mcjax.chains.finite(matrix, start=0)
    problem = mcjax.Problem(chain, x0=0.0, grad=grad, gap=lambda x: x**2)
    with quiet():
        tail = mcjax.deep_tail(**setting(problem, 100, 60), key=KEY, down_to=1e-8)
    assert probability < tail.survival(1e3, splitting=False).high
    assert probability / 2 < tail.survival(1e3).low < 1.1 * probability
    assert tail.constant(probability / 2, splitting=False).high == np.inf


def test_without_splitting_a_tail_gives_the_exact_limits_of_its_plain_runs(tail):
    runs = tail.passages.plain_runs
    for c in (2.0, 3.5, 6.0):
        count = tail.passages.plain_counts[np.searchsorted(tail.levels, c)]
        high = stats.beta.isf(0.005, count + 1, runs - count)
        assert tail.survival(c, splitting=False).high == pytest.approx(high)
    assert contains(tail.constant(1e-3, confidence=SURE, splitting=False), stats.norm.isf(1e-3))
    assert tail.constant(1e-6).high < tail.constant(1e-6, splitting=False).high == np.inf
    (deepest,) = (line for line in repr(tail).splitlines() if line.startswith("1e-06"))
    assert deepest.endswith("no limit")
    with pytest.raises(mcjax.InputError, match="splitting cannot be 'auto'"):
        tail.constant(0.1, splitting="auto")


def test_a_join_is_refused_just_before_the_memory_would_run_out(tail, monkeypatch):
    parts = [dataclasses.replace(tail, ensembles=range(32 * i, 32 * i + 32)) for i in range(8)]
    tracemalloc.start()
    repr(mcjax.join(parts))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    monkeypatch.setattr(checks, "memory_bytes", lambda: 2 * peak)
    assert len(mcjax.join(parts).ensembles) == 256
    monkeypatch.setattr(checks, "memory_bytes", lambda: peak)
    with pytest.raises(mcjax.InputError, match="256 ensembles would take"):
        mcjax.join(parts)


def test_a_jump_that_one_plain_run_met_overrules_the_ensembles(tail):
    passages = tail.passages
    counts = passages.plain_counts + (passages.levels < 50)
    jumped = dataclasses.replace(tail, passages=dataclasses.replace(passages, plain_counts=counts))
    assert not tail.doubts
    assert jumped.doubts
    _, low, high = jumped.survival([4.5, 40.0])
    assert np.all((low < 1 / passages.plain_runs) & (1 / passages.plain_runs < high))


def test_ensembles_that_disagree_with_the_plain_runs_are_set_aside(tail):
    passages = dataclasses.replace(tail.passages, weights=3 * tail.passages.weights)
    biased = dataclasses.replace(tail, passages=passages)
    assert "disagrees with plain runs" in biased.doubts[0]
    assert contains(biased.survival([2.5, 4.5], confidence=SURE), stats.norm.sf([2.5, 4.5]))


def test_a_supremum_that_is_sure_is_its_own_constant():
    class Steady(Walk):
        def step(self, key, k, x, drift):
            return x + 1

    with quiet():
        tail = walk(Steady(), steps=4, ensembles=None, width=0.1)
    assert tail.constant(0.1).value == 2
    assert tail.survival(1.99).value == 1


def test_runs_that_diverge_before_the_window_pass_every_level():
    class Fragile(Walk):
        def step(self, key, k, x, drift):
            return jnp.where((k == 4) & (x > 2 * 4.0), jnp.nan, super().step(key, k, x, drift))

    with pytest.warns(mcjax.SimulationWarning, match="Some runs diverge"):
        tail = walk(Fragile(), ensembles=64)
    estimate = tail.survival(100.0, confidence=SURE)
    assert stats.norm.sf(4) / 2 < estimate.low < stats.norm.sf(4) < estimate.high
    assert tail.constant(1e-6).value == np.inf
    assert tail.constant(1e-6).low > 1e300


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"after": 25}, "after must be"),
        ({"down_to": 0}, "down_to must be"),
        ({"envelope": 1.0}, "envelope must be a function"),
        ({"envelope": lambda k: jnp.sqrt(-k)}, "envelope is NaN"),
        ({"score": lambda k, x: jnp.ones(2)}, "score must give one number"),
        ({"width": 0.1}, "either ensembles or width"),
        ({"ensembles": range(0, 8, 2)}, "range of step 1"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(mcjax.InputError, match=message):
        walk(**options)


def test_it_refuses_to_be_traced():
    with pytest.raises(mcjax.InputError, match="outside jit"):
        jax.jit(lambda x0: mcjax.deep_tail(**setting(sign_problem(x0=x0), 10, 20), key=KEY))(1.0)


@pytest.mark.parametrize("count", [1, 4])
def test_ensembles_of_the_gap_alone_cannot_hide_a_route_that_others_see(tail, count):
    c = np.array([4.0, 4.5])
    weights = tail.passages.weights
    blind = np.where(tail.levels < 3.8, weights, weights / 1000)
    passages = dataclasses.replace(
        tail.passages,
        weights=np.r_[np.tile(blind, (2, 1)), weights[: 4 * count]],
        by_gap_alone=np.arange(64 + 4 * count) < 64,
    )
    mixed = dataclasses.replace(tail, passages=passages)
    assert contains(mixed.survival(c, confidence=SURE), stats.norm.sf(c))
    assert not np.any(mixed.survival(c).value < stats.norm.sf(c) / 2)
    alike = dataclasses.replace(passages, by_gap_alone=np.zeros(64 + 4 * count, bool))
    pooled = mcjax.stats.mean(alike.weights[:, np.searchsorted(tail.levels, c)])
    assert not contains(pooled, stats.norm.sf(c))


def test_the_lower_limit_for_any_skew_holds_where_students_does_not():
    draws = np.random.default_rng(0).random((16, 20_000))
    weights = np.where(draws < 0.9, 1 / 0.9, 0)  # their mean is 1
    assert np.mean(mean_of_weights(weights, 0.01).low > 1) > 0.1
    limits = least_mean_of_weights(weights, 0.01)
    assert np.mean(limits > 1) <= 0.01
    assert np.median(limits) > 0.4


@pytest.mark.parametrize("spread", [0.3, 0.8])
def test_the_upper_limit_covers_lognormal_weights_and_does_not_leap(spread):
    trials = 40_000
    weights = np.random.default_rng(0).lognormal(-(spread**2) / 2, spread, (64, trials))
    most_misses = stats.binom.isf(1e-6, trials, 0.005)
    value, low, high = mean_of_weights(weights, 0.005)
    assert np.sum(high < 1) <= most_misses
    assert np.sum(2 * value - low < 1) > most_misses  # Student's upper limit
    assert np.quantile(np.log(high / value) / (1 - low / value), 0.99) < 2


def test_resampling_keeps_the_mean_of_every_weight():
    rng = np.random.default_rng(0)
    offsets = (np.arange(4000) + 0.5) / 4000
    weights = rng.dirichlet(np.ones(64)) * (np.arange(64) % 9 > 0)
    claims = jnp.exp(rng.normal(size=64))
    parents, new = jax.vmap(_resampling.resample, (None, None, 0))(weights, claims, offsets)
    kept = np.bincount(np.ravel(parents), np.ravel(new), 64) / len(offsets)
    np.testing.assert_allclose(kept, weights, atol=float(new.max()) / len(offsets))
    assert not kept[weights == 0].any()


def equal_weights(weights, claims, uniform):
    """A wrong resampler: a parent's weight goes to the copies that it happens to get."""
    parents, _ = _resampling.resample(weights, claims, uniform)
    copies = jnp.bincount(parents, length=len(weights)).astype(float)
    return _resampling.Copies(parents, weights[parents] / copies[parents])


def replicates(count):
    """Independent tails of 16 ensembles each, with a pilot of its own for every twenty."""
    window = {"steps": 25, "after": 24, "envelope": jnp.sqrt, "down_to": 1e-6, "score": None}
    running = {"backend": "fused", "threads": None, "progress": False}
    for seed in range(count // 20):
        splitter = Splitter(Walk(), None, key=jax.random.key(seed), **window, **running)
        for first in range(0, 20 * 16, 16):
            yield splitter.run(range(first, first + 16))


def coverage_and_unbiasedness(count):
    c = np.array([3.0, 3.75, 4.5])
    truth = stats.norm.sf(c)
    covers, resolved, estimates = [], [], []
    for tail in replicates(count):
        value, low, high = tail.survival(c)
        covers.append((low <= truth) & (truth <= high))
        resolved.append(~np.isnan(value))
        estimates.append(tail.passages.weights[:, np.searchsorted(tail.levels, c)].mean(axis=0))
    # The limits of plain runs, on which an unresolved estimate falls back, would always cover.
    resolving = np.sum(resolved, axis=0)
    covering = np.sum(covers, axis=0, where=resolved)
    print(f"Of {count}, {resolving} resolve the levels and {covering} of those cover.")
    is_covered = np.all((resolving > 0.8 * count) & (covering >= 0.97 * resolving))
    return is_covered, means_agree(estimates, truth)


@pytest.mark.slow
def test_intervals_cover_and_the_estimate_is_unbiased():
    # At a true 99%, fewer than 97% of 900 have a probability of 3e-7.
    assert coverage_and_unbiasedness(900) == (True, True)


def slightly_heavy(weights, claims, uniform):
    parents, weights = _resampling.resample(weights, claims, uniform)
    return _resampling.Copies(parents, 1.01 * weights)


@pytest.mark.slow
@pytest.mark.parametrize("wrong", [equal_weights, slightly_heavy])
def test_a_resampler_with_wrong_weights_fails_both(monkeypatch, request, wrong):
    monkeypatch.setattr(_stretch, "resample", wrong)
    _stretch.between_stretches.clear_cache()
    request.addfinalizer(_stretch.between_stretches.clear_cache)
    assert coverage_and_unbiasedness(40) == (False, False)


@pytest.mark.slow
@pytest.mark.parametrize("name", EXACT)
def test_the_defaults_reach_the_exact_probabilities_down_to_1e_12(name):
    tail = mcjax.deep_tail(**case(name), key=KEY)
    c, exact = np.transpose([*EXACT[name].items()])
    assert contains(tail.survival(c, confidence=SURE), exact)
    print(
        name,
        np.round(np.array(tail.survival(c)) / exact, 3),
        tail.survival(tail.constant(1e-12).value),
    )
    value, low, high = tail.survival(tail.constant(1e-12).value)
    allowed = 0.2 if name == "A" else 1
    assert (1 - allowed) * value < low < high < (1 + allowed) * value


@pytest.mark.slow
@pytest.mark.parametrize("name", check_tail_coverage.CASES)
def test_the_scripts_cases_are_covered_at_1e_12(name):
    # At a true 99%, four misses in seven have a probability of 3e-7.
    case = check_tail_coverage.CASES[name]()
    assert check_tail_coverage.covering(case, range(7)) > 3
    assert check_tail_coverage.covering(case._replace(probability=2 * case.probability), [0]) == 0


def variance_of_last(transition, noise, reading, steps):
    """Of reading @ state, where a step multiplies by the transition and adds noise * N(0, 1)."""
    responses = [reading @ np.linalg.matrix_power(transition, age) @ noise for age in range(steps)]
    return np.sum(np.square(responses))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "transition", "noise", "reading"),
    [
        (mcjax.sgd(0.05), [[0.95]], [0.05], [1]),
        (mcjax.sgd(optax.sgd(0.01, momentum=0.9)), [[0.99, -0.009], [1, 0.9]], [0.01, -1], [1, 0]),
        (mcjax.sgd(0.05, average="uniform"), [[0.95, 0], [0.95, 1]], [0.05, 0.05], [0, 1 / 60]),
    ],
    ids=["constant", "momentum", "averaged"],
)
def test_the_defaults_reach_1e_12_under_normal_noise(method, transition, noise, reading):
    variance = variance_of_last(*map(np.array, (transition, noise, reading)), steps=60)
    window = {"steps": 60, "after": 59, "envelope": lambda k: variance / 2}
    tail = mcjax.deep_tail(noisy(np.ones(1), jax.random.normal), method, key=KEY, **window)
    assert tail.reach < 1e-12
    estimate = tail.survival(51, confidence=SURE)
    assert contains(estimate, stats.chi2.sf(51, 1))
    assert estimate.high < 10 * estimate.low


@pytest.mark.slow
def test_the_defaults_reach_1e_12_with_a_state_of_small_mass():
    problem = mcjax.problems.quadratic(mcjax.chains.sticky([0.99, 0.01], 0.5), [1, 1], [-0.1, 9.9])
    arguments = setting(problem, k0=40, steps=150)
    truth = mcjax.exact_tail(**arguments).survival(2080).value
    assert 0.9e-12 < truth < 1.1e-12
    tails = [mcjax.deep_tail(**arguments, key=jax.random.key(seed)) for seed in range(3)]
    assert all(contains(tail.survival(2080, confidence=SURE), truth) for tail in tails)
    assert all(tail.survival(2080).high < 1.6 * tail.survival(2080).low for tail in tails)
