import gc
import os
import tempfile
from pathlib import Path

import hypothesis
import jax
import matplotlib
import pytest

matplotlib.use("agg")
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None
)
hypothesis.settings.load_profile("seeded")
gc.set_threshold(100_000)  # tracing makes many objects, and JAX's caches keep them


def pytest_configure(config):
    """Most of the time goes into compiling, so workers and their children share XLA's results."""
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        os.environ |= {
            "JAX_COMPILATION_CACHE_DIR": cache.name,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "OPENBLAS_NUM_THREADS": "1",  # each core has a worker already
        }


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True)
def _strict_promotion():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture
def usual_promotion(_strict_promotion):
    """JAX's defaults, for code that is written as users write theirs."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@pytest.fixture(params=["float32", "float64"])
def precision(request, _float64):
    with jax.enable_x64(request.param == "float64"):
        yield request.param


@pytest.fixture
def driver(monkeypatch):
    """Makes the CPU pass for an NVIDIA GPU, and returns the stand-in for its driver."""
    import stand_in

    return stand_in.install(monkeypatch)


@pytest.fixture(params=["scan", "fused", pytest.param("cuda", marks=pytest.mark.slow)])
def backend(request):
    """Each back end on this machine's device, and the CUDA kernel on a stand-in."""
    if request.param == "cuda":
        request.getfixturevalue("driver")
        return "fused"
    return request.param


@pytest.fixture(autouse=True, scope="module")
def _room_for_compiled_code():
    """Each compilation maps memory, and Linux by default allows a process 65,530 mappings."""
    yield
    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_text().count("\n") > 35_000:
        jax.clear_caches()
        gc.collect()
