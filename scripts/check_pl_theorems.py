"""Test each PL theorem on an instance where it applies and says something.

All are f = x^2 / 2 with the field x -+ sigma on two states, for which any A > 1 is valid with
C = sigma^2 A / (A - 1). Theorem A.4 first beats the trivial bound at step 1.2e7, so it runs to 1e8.
"""

import math
import time

import jax

import mcjax
from mcjax.theory import pl

DELTA = 0.05
INSTANCES = {
    # theorem: (bound, flip, sigma, x0, a, A, runs, steps)
    "Theorem B.1": (pl.mean_bound, 0.1, 1.0, 0.0, 2.0, 50.0, 4096, 10**6),
    "Theorem D.1": (pl.martingale_bound, 0.5, 1.0, 0.0, 3.0, 2.0, 256, 10**7),
    "Theorem A.4": (pl.uniform_bound, 0.5, 0.001, 1.0, 3.0, 1.01, 256, 10**8),
}


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    for name, (bound, flip, sigma, x0, a, A, runs, steps) in INSTANCES.items():
        chain = mcjax.chains.finite([[1 - flip, flip], [flip, 1 - flip]])
        problem = mcjax.problems.quadratic(chain, [1, 1], [sigma, -sigma], x0=x0)
        C = sigma**2 * A / (A - 1)
        constants = pl.Constants(mu=1, L=1, Lg=1, A=A, B=0, C=C, d=1, t=1 / (4 * flip))
        level = {} if bound is pl.mean_bound else {"delta": DELTA}
        k0 = math.ceil(bound(constants, a=a, k0=1, gap0=x0**2 / 2, **level).k0_min)
        began = time.perf_counter()
        report = mcjax.studies.convergence(
            problem,
            mcjax.sgd(mcjax.schedules.harmonic(a, k0)),
            key=jax.random.key(0),
            runs=runs,
            steps=steps,
            delta=DELTA,
            constants=constants,
        )
        finding = report[name]
        print(f"{name}, k0 = {k0:,}, {time.perf_counter() - began:.0f} s\n  {finding}")
        print(f"  Looseness over all steps: {finding.looseness:.3g}")
        if finding.verdict != "holds":
            raise SystemExit(f"{name} was expected to hold.")


if __name__ == "__main__":
    main()
