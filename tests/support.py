"""Shared by the tests. Statistical checks have a false-alarm rate of 1e-6."""

import contextlib
import json
import os
import resource
import subprocess
import sys
import textwrap
from pathlib import Path

import jax
import jax.numpy as jnp
import networkx
import numpy as np
from scipy import stats
from sklearn.datasets import load_diabetes

import mcjax

FALSE_ALARM = 1e-6
KEY = jax.random.key(0)
TESTS = Path(__file__).parent


def reference(name):
    return json.loads((TESTS / "reference" / f"{name}-reference.json").read_text())


def assert_same_sums(actual, desired):
    """Equal on a CPU. A GPU adds up a histogram in any order, and so rounds differently each time."""
    rounding = 0 if jax.default_backend() == "cpu" else 1e-9
    np.testing.assert_allclose(actual, desired, rtol=rounding, atol=rounding * 1e-20)


def means_agree(samples, truth):
    samples = np.asarray(samples, np.float64)
    error = samples.std(axis=0, ddof=1) / np.sqrt(len(samples))
    allowed = stats.norm.isf(FALSE_ALARM / 2 / error.size) * error + 1e-12 * np.abs(truth)
    return bool(np.all(np.abs(samples.mean(axis=0) - truth) <= allowed))


def counts_agree(counts, total, probabilities):
    """Exact binomial tails, so an event of probability zero may never be seen."""
    law, side = stats.binom(total, np.clip(probabilities, 0, 1)), FALSE_ALARM / 2 / np.size(counts)
    return bool(np.all((law.cdf(counts) >= side) & (law.sf(np.asarray(counts) - 1) >= side)))


def law_agrees(states, law):
    counts = np.bincount(np.ravel(states), minlength=len(law))
    return len(counts) == len(law) and counts_agree(counts, np.size(states), law)


class ChainPath(mcjax.Process):
    """Records a chain's state."""

    chain: mcjax.Chain
    view: object

    def init(self, key):
        return self.chain.init(key)

    def step(self, key, k, z):
        return self.chain.step(key, z)

    def observe(self, z):
        return {"z": self.view(z)}


def paths(chain, runs, steps, view=lambda z: z, **options):
    process = ChainPath(chain, view)
    options = {"record": range(steps + 1)} | options
    return mcjax.simulate(process, key=KEY, runs=runs, steps=steps, **options)["z"]


def sign_problem(flip=0.1, **options):
    """f = x^2 / 2 with the field x -+ 1 on two states."""
    shifts = jnp.array([1.0, -1.0])
    functions = {
        "x0": 1.0,
        "loss": lambda x, z: (x - shifts[z]) ** 2 / 2,
        "gap": lambda x: x**2 / 2,
    }
    chain = mcjax.chains.finite([[1 - flip, flip], [flip, 1 - flip]])
    return mcjax.Problem(chain, **(functions | options))


def harmonic(a=2.0, k0=10.0, **options):
    return mcjax.sgd(mcjax.schedules.harmonic(a, k0), **options)


def diabetes(standardize=True):
    table = load_diabetes(scaled=False)
    columns = table.data[:, [2, 3, 8]]
    if standardize:
        columns = (columns - columns.mean(axis=0)) / columns.std(axis=0)
    return np.c_[columns, np.ones(len(columns))], table.target


def demo_problem():
    return mcjax.problems.token_regression(*diabetes(), networkx.karate_club_graph())


def oracle_problem(case):
    given = case["inputs"]
    chain = mcjax.chains.finite(given["P"], start=given["init"])
    problem = mcjax.problems.quadratic(chain, given["H_z"], given["c_z"], x0=given["x0"])
    return problem, harmonic(given["a"], given["K0"])


@contextlib.contextmanager
def compilations():
    """The list of XLA compilations made inside the block."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def peak_bytes():
    """This process's own peak. On Linux, ru_maxrss starts from the parent's."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def start_python(code, **environment):
    paths = [str(TESTS), *filter(None, [os.environ.get("PYTHONPATH")])]
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(paths), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_python(code, **environment):
    process = start_python(code, **environment)
    output, errors = process.communicate(timeout=500)
    assert process.returncode == 0, errors
    return output
