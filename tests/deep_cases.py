"""Problems whose deep tails are known, with the step 2 / (k + k0) and the envelope 1 / (k + k0).

The probabilities of A and B come from a backward recursion on 80,001 points, right to 0.1% and 0.5%.
Those of C are a weighted sum of chi-squares'.
"""

import jax
import jax.numpy as jnp
import numpy as np
from support import harmonic, sign_problem

import mcjax

EXACT = {
    "A": {40: 0.2252, 100: 1.468e-3, 160: 6.915e-6, 240: 4.608e-9, 320: 2.627e-12},
    "B": {500: 5.52e-2, 1500: 3.31e-6, 2500: 1.80e-11},
    "C": {10: 2.54e-2, 20: 2.93e-5, 30: 1.80e-8, 40: 9.09e-12},
}


def setting(problem, k0, steps, **options):
    method = harmonic(2.0, k0)
    return {
        "problem": problem,
        "method": method,
        "steps": steps,
        "envelope": lambda k: 1 / (k + k0),
    } | options


def noisy(curvatures, noise):
    """The field Hx - noise, from x = 0."""
    return mcjax.Problem(
        mcjax.chains.iid(1),
        x0=np.zeros(len(curvatures)),
        grad=lambda x, z, key: curvatures * x - noise(key, x.shape),
        gap=lambda x: x @ (curvatures * x) / 2,
    )


def case(name):
    if name == "A":
        return setting(sign_problem(0.1, x0=0.0), k0=100, steps=5000)
    if name == "B":
        return setting(sign_problem(0.01, x0=0.0), k0=1000, steps=8000)
    return setting(noisy(np.arange(1, 5, 0.5), jax.random.normal), k0=50, steps=500, after=499)


def symmetric_pareto(key, shape):
    """P(|noise| > t) = t^-2.5 for t >= 1."""
    uniform = jax.random.uniform(key, shape, minval=-1, maxval=1)
    return jnp.sign(uniform) * jnp.abs(uniform) ** (-1 / 2.5)


def pareto_from_the_ends(key, shape):
    """The same distribution, whose jumps come from uniform numbers near 0 and 1."""
    uniform = jax.random.uniform(key, shape, minval=-1, maxval=1)
    return jnp.sign(uniform) * (1 - jnp.abs(uniform)) ** (-1 / 2.5)
