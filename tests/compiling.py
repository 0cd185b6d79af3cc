"""Compiling quickly what a test runs only once or twice."""

import jax

_OPTIONS = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):  # later versions have only the new emitters
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False


def quick_jit(function):
    """`jax.jit` with a fifth of the time to compile, and slower code."""
    return jax.jit(function, compiler_options=_OPTIONS)
