"""Local steps, gossip and delays, against NumPy loops on the same draws and against closed forms."""

import jax
import jax.numpy as jnp
import networkx
import numpy as np
import optax
import pytest
from support import KEY, counts_agree, harmonic, means_agree

import mcjax
from mcjax import InputError, chains, methods, problems

STEPS = 13
SIZES = 2 / (np.arange(STEPS) + 10)


def coefficients(agents, d=2):
    random = np.random.default_rng(0)
    A = np.eye(d) + 0.3 * random.normal(size=(agents, 3, d, d))
    return A, random.normal(size=(agents, 3, d)), random.normal(size=(agents, d))


def team_of(A, b, starts):
    sticky = [chains.sticky(3, stay) for stay in np.linspace(0.1, 0.7, len(A))]
    return problems.agents([problems.linear(*own, x0=x0) for *own, x0 in zip(sticky, A, b, starts)])


def run(problem, method, steps=STEPS, runs=2, **options):
    watched = problems.with_metrics(problem, {"z": lambda x, *, state: state.z, "x": lambda x: x})
    record = range(steps + 1)
    return mcjax.simulate(
        watched, method, key=KEY, runs=runs, steps=steps, record=record, **options
    )


def by_hand(A, b, starts, path, mixing, momentum=0.0, every=None, delay=0):
    """The iterates after each step. With `every`, there are control variates."""
    agents = np.arange(len(A))
    x, velocity, variates = starts.copy(), np.zeros_like(starts), np.zeros_like(starts)
    fields, history = [np.zeros_like(starts)] * delay, [x]
    for k, z in enumerate(path[:-1]):
        fields.append(np.einsum("ijk,ik->ij", A[agents, z], x) - b[agents, z] - variates)
        velocity = momentum * velocity + fields[k]
        x = x - SIZES[k] * velocity
        if every and (k + 1) % every == 0:
            variates = variates + (x.mean(axis=0) - x) / SIZES[k + 1 - every : k + 1].sum()
        x = mixing(k) @ x
        history.append(x)
    return np.array(history)


def averaging(agents, every):
    return lambda k: (
        np.full((agents, agents), 1 / agents) if (k + 1) % every == 0 else np.eye(agents)
    )


def metropolis(graph):
    W = np.zeros((len(graph), len(graph)))
    for i, j in graph.edges:
        W[i, j] = W[j, i] = 1 / (1 + max(graph.degree[i], graph.degree[j]))
    return lambda k: W + np.diag(1 - W.sum(axis=1))


class HeavyBall(mcjax.Method):
    def init(self, x0, oracle):
        return {"velocity": jnp.zeros_like(x0), "x": x0}

    def step(self, key, k, state, oracle):
        velocity = 0.5 * state["velocity"] + oracle.field(state["x"])
        return {"velocity": velocity, "x": state["x"] - 2 / (k.astype(float) + 10) * velocity}

    def output(self, state):
        return state["x"]


ONE_WAY = 0.6 * np.eye(4) + 0.4 * np.roll(np.eye(4), 1, axis=1)
HUBS = networkx.karate_club_graph()  # which has weights to ignore, and edges beyond the table
CASES = {
    "local": (4, lambda: methods.local(harmonic(), 3), {"mixing": averaging(4, 3)}),
    "control variates": (
        4,
        lambda: methods.local(harmonic(), 3, control_variates=True),
        {"mixing": averaging(4, 3), "every": 3},
    ),
    "local Optax": (
        4,
        lambda: methods.local(harmonic(transform=optax.trace(0.5)), 3),
        {"mixing": averaging(4, 3), "momentum": 0.5},
    ),
    "a user's, with one-way gossip": (
        4,
        lambda: methods.gossip(HeavyBall(), ONE_WAY),
        {"mixing": lambda k: ONE_WAY, "momentum": 0.5},
    ),
    "gossip with hubs": (
        34,
        lambda: methods.gossip(harmonic(), HUBS),
        {"mixing": metropolis(HUBS)},
    ),
    "local and delayed": (
        4,
        lambda: methods.local(methods.delayed(HeavyBall(), 2), 3),
        {"mixing": averaging(4, 3), "momentum": 0.5, "delay": 2},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_method_equals_a_numpy_loop(case, backend):
    agents, make, options = CASES[case]
    A, b, starts = coefficients(agents)
    team = team_of(A, b, starts)
    result = run(team, make(), backend=backend)
    for number, path in enumerate(result["z"]):
        x = by_hand(A, b, starts, path, **options)
        mean = x.mean(axis=1)
        spread = np.sum((x - mean[:, None]) ** 2, axis=(1, 2)) / agents
        np.testing.assert_allclose(result.final.memory.agents.x[number], x[-1], atol=1e-12)
        np.testing.assert_allclose(result["x"][number], mean, atol=1e-12)
        np.testing.assert_allclose(result["consensus"][number], spread, atol=1e-12)
        np.testing.assert_allclose(result["gap"][number], np.sum((mean - team.x_star) ** 2, 1) / 2)


def test_a_plain_method_sees_the_mean_field(backend):
    A, b, starts = coefficients(4)
    result = run(team_of(A, b, starts), harmonic(), backend=backend)
    shared = np.tile(starts.mean(axis=0), (4, 1))
    x = by_hand(A, b, shared, result["z"][0], averaging(4, 1))
    np.testing.assert_allclose(result["x"][0], x[:, 0], atol=1e-12)
    assert not result["consensus"].any()


def test_averaging_after_every_step_is_gossip_on_the_complete_graph():
    team = team_of(*coefficients(12))
    by_server = run(team, methods.local(harmonic(), 1))
    by_gossip = run(team, methods.gossip(harmonic(), networkx.complete_graph(12)))
    np.testing.assert_allclose(by_gossip["x"], by_server["x"], atol=1e-13)
    assert by_gossip["consensus"][:, 1:].max() < 1e-28


def test_both_sequences_of_richardson_romberg_are_exchanged():
    team = team_of(*coefficients(4))
    fine, coarse = (run(team, methods.local(mcjax.sgd(size), 3))["x"] for size in (0.1, 0.2))
    both = run(team, methods.local(methods.richardson_romberg(0.1), 3))
    np.testing.assert_allclose(both["x"], 2 * fine - coarse, atol=1e-13)


def test_an_average_may_stand_inside_or_outside():
    team = team_of(*coefficients(4))
    plain = run(team, methods.local(harmonic(), 3))
    for method in (
        methods.averaged(methods.local(harmonic(), 3), record_last=True),
        methods.local(methods.averaged(harmonic(), record_last=True), 3),
    ):
        result = run(team, method)
        np.testing.assert_allclose(result["x"][:, -1], plain["x"][:, 1:].mean(axis=1))
        np.testing.assert_allclose(result["last_gap"], plain["gap"])
        np.testing.assert_allclose(result["consensus"], plain["consensus"], atol=1e-15)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda method: methods.local(method, 7),
        lambda method: methods.gossip(method, networkx.star_graph(4)),
    ],
)
def test_identical_agents_divide_the_mean_gap_by_their_number(wrap):
    alone = problems.with_noise(problems.quadratic(chains.sticky(2, 0.7), [1, 1], [1, -1]), C=4)
    result = run(problems.agents([alone] * 5), wrap(harmonic()), runs=20_000)
    exact = alone.exact_mean(harmonic(), steps=result.steps)
    assert means_agree(result["gap"], exact / 5)
    assert not means_agree(result["gap"], exact / 4.5)


def test_identical_agents_follow_sgd_on_the_mean_noise():
    alone = problems.quadratic(chains.sticky(2, 0.7), [1, 1], [1, -1])
    team = problems.agents([alone] * 4)
    shared = run(team, harmonic())["x"]
    for method in (methods.local(harmonic(), 5), methods.gossip(harmonic(), ONE_WAY)):
        np.testing.assert_allclose(run(team, method)["x"], shared, atol=1e-14)


def noiseless():
    A, b, _ = coefficients(3)
    members = [problems.linear(chains.iid(1), a[:1], c[:1]) for a, c in zip(A, b)]
    return problems.agents(members), A[:, 0], np.array([each.x_star for each in members])


def last_point(problem, method, steps):
    return mcjax.simulate(problem, method, key=KEY, runs=1, steps=steps).final.x[0]


def test_local_steps_settle_at_their_biased_point_and_control_variates_at_the_optimum():
    team, A, optima = noiseless()
    gammas = np.linalg.matrix_power(np.eye(2) - 0.1 * A, 10)
    pulls = np.einsum("ijk,ik->j", np.eye(2) - gammas, optima) / 3
    biased = np.linalg.solve(np.eye(2) - gammas.mean(axis=0), pulls)
    assert np.linalg.norm(biased - team.x_star) > 0.01
    np.testing.assert_allclose(last_point(team, methods.local(mcjax.sgd(0.1), 10), 2000), biased)
    corrected = methods.local(mcjax.sgd(0.1), 10, control_variates=True)
    np.testing.assert_allclose(last_point(team, corrected, 2000), team.x_star, rtol=1e-12)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda method: methods.local(method, 2),
        lambda method: methods.local(method, 2, control_variates=True),
        lambda method: methods.gossip(method, networkx.path_graph(3)),
    ],
)
def test_steps_below_the_last_digit_of_a_float32_still_count(wrap):
    members = [problems.quadratic(None, [1], [c], x0=1000) for c in (1000, 1000.5, 1002.5)]
    with jax.enable_x64(False):
        x = last_point(problems.agents(members), wrap(mcjax.sgd(1e-5)), 100_000)
    np.testing.assert_allclose(x, 1001 - np.exp(-1), rtol=0, atol=5e-4)


@pytest.mark.slow
def test_local_td_has_the_speed_up_that_was_measured_by_hand():
    world = problems.garnet(30, 2, 2)
    x_star = problems.td(world, 0.9, features=8).x_star
    alone = problems.td(world, 0.9, features=8, x0=x_star)
    method = methods.local(mcjax.sgd(0.05), 10)
    for agents, by_hand in {1: 0.0585, 4: 0.0149, 16: 0.00361, 64: 0.00095}.items():
        team = problems.agents([alone] * agents)
        gaps = mcjax.simulate(team, method, key=KEY, runs=512, steps=4000)["gap"][:, -1]
        error = gaps.std() * np.sqrt(1 / 512 + 1 / 128)  # the figures came from 128 runs
        assert abs(gaps.mean() - by_hand) < 4.9 * error < 0.5 * by_hand


def test_each_agent_has_its_own_keys_in_the_inner_state():
    team = problems.agents([problems.quadratic(None, [1], [0])] * 3)
    noisy = mcjax.sgd(0.1, transform=optax.add_noise(1.0, 0.0, key=0))
    final = mcjax.simulate(team, methods.local(noisy, 5), key=KEY, runs=2, steps=1).final
    assert len(np.unique(final.memory.agents.x)) == 6


def test_resuming_changes_nothing(tmp_path):
    team = team_of(*coefficients(4))
    method = methods.local(methods.delayed(harmonic(), [0.5, 0.3, 0.2]), 3, control_variates=True)
    options = {"key": KEY, "runs": 3}
    mcjax.simulate(team, method, steps=7, **options).save(tmp_path / "half.nc")
    half = mcjax.load(tmp_path / "half.nc")
    resumed = mcjax.simulate(team, method, steps=20, resume=half, **options)
    whole = mcjax.simulate(team, method, steps=20, **options)
    np.testing.assert_array_equal(resumed.final.memory.agents.x, whole.final.memory.agents.x)


@pytest.mark.parametrize("delay", [0, 1, 4])
def test_a_delay_is_stable_exactly_below_its_limit(delay):
    problem = mcjax.Problem(chains.iid(1), x0=1, loss=lambda x, z: x**2 / 2, gap=abs)
    limit = 2 * np.sin(np.pi / (4 * delay + 2))
    below, above = (
        abs(last_point(problem, methods.delayed(mcjax.sgd(share * limit), delay), 20_000))
        for share in (0.995, 1.005)
    )
    assert below < 1e-3
    assert above > 1e3


def test_a_delayed_field_keeps_its_noise_and_a_random_delay_has_its_distribution(backend):
    problem = mcjax.Problem(
        chains.iid(1), x0=0.0, grad=lambda x, z, key: jax.random.normal(key), gap=abs
    )

    def fields(method):
        return -np.diff(run(problem, method, runs=500, backend=backend)["x"])

    fresh = fields(mcjax.sgd(1.0))
    late = fields(methods.delayed(mcjax.sgd(1.0), 3))
    np.testing.assert_allclose(late, np.pad(fresh, [(0, 0), (3, 0)])[:, :-3], atol=1e-13)

    random = fields(methods.delayed(mcjax.sgd(1.0), [0.2, 0, 0.5, 0.3]))[:, 3:]
    counts = [np.sum(abs(random - fresh[:, 3 - lag : STEPS - lag]) < 1e-12) for lag in range(4)]
    assert sum(counts) == random.size
    assert counts_agree(counts, random.size, [0.2, 0, 0.5, 0.3])
    assert not counts_agree(counts, random.size, [0.3, 0, 0.5, 0.2])


def test_each_point_of_a_step_is_delayed_and_a_table_gets_the_old_sample():
    problem = problems.quadratic(chains.sticky(3, 0.3), [1, 2, 3], [1, 0, -2], x0=2)
    fine, coarse = (run(problem, methods.delayed(mcjax.sgd(size), 2))["x"] for size in (0.05, 0.1))
    both = run(problem, methods.delayed(methods.richardson_romberg(0.05), 2))
    np.testing.assert_allclose(both["x"], 2 * fine - coarse)
    x = last_point(problem, methods.delayed(methods.sag(0.01), 2), 10_000)
    np.testing.assert_allclose(x, problem.x_star, rtol=1e-10)


class Computed(HeavyBall):
    def output(self, state):
        return state["x"] - state["velocity"]


PAIR = [[0, 1], [1, 0]]
REFUSED = {
    "not connected": lambda: methods.gossip(harmonic(), np.kron(np.eye(2), PAIR)),
    "not doubly stochastic: column": lambda: methods.gossip(harmonic(), [[0.5, 0.5], [0.9, 0.1]]),
    "not doubly stochastic: row": lambda: methods.gossip(harmonic(), [[0.4, 0.5], [0.6, 0.5]]),
    "non-negative": lambda: methods.gossip(harmonic(), [[1.5, -0.5], [-0.5, 1.5]]),
    "both directions": lambda: methods.gossip(harmonic(), networkx.DiGraph([(0, 1)])),
    "period 2": lambda: methods.gossip(harmonic(), np.kron(PAIR, np.full((2, 2), 0.5))),
    "2 nodes, and the problem 4": lambda: methods.gossip(harmonic(), PAIR),
    "need the step sizes": lambda: methods.local(HeavyBall(), 2, control_variates=True),
    "communicated": lambda: methods.local(Computed(), 2),
    "put any delay inside": lambda: methods.delayed(methods.local(harmonic(), 2), 1),
    "stored sample": lambda: methods.delayed(methods.reverse_replay(0.1, buffer=3), 1),
    "every": lambda: methods.local(harmonic(), 0),
    "delay, as a list": lambda: methods.delayed(harmonic(), [1, 4]),
}


def test_states_of_different_shapes_are_refused():
    team = problems.agents([problems.quadratic(chains.iid(n), [1] * n, range(n)) for n in (2, 3)])
    with pytest.raises(InputError, match="equally many states"):
        run(team, methods.local(methods.sag(0.1), 2))


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused(message):
    team = team_of(*coefficients(4))
    with pytest.raises(InputError, match=message):
        run(team, REFUSED[message]())


@pytest.mark.parametrize("first", [0, 9])
def test_agents_take_numbered_nodes_in_rising_order(first):
    graph = networkx.Graph([(first, first + 2), (first + 2, first + 1)])
    team = problems.agents([problems.quadratic(None, [1], [c]) for c in (0, 3, 9)])
    result = mcjax.simulate(team, methods.gossip(mcjax.sgd(1.0), graph), key=KEY, runs=1, steps=1)
    np.testing.assert_allclose(result.final.memory.agents.x.ravel(), [3, 5, 4], rtol=1e-6)


def test_named_agents_sit_at_the_nodes_of_their_names():
    team = problems.divided((np.ones((3, 1)), [9, 0, 3]), agents=["west", "east", "north"])
    graph = networkx.path_graph(["north", "west", "east"])
    result = mcjax.simulate(team, methods.gossip(mcjax.sgd(1.0), graph), key=KEY, runs=1, steps=1)
    np.testing.assert_allclose(result.final.memory.agents.x.ravel(), [3, 5, 4], rtol=1e-6)
