import hypothesis
import jax
import matplotlib
import pytest

matplotlib.use("agg")
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=["float32", "float64"])
def precision(request, _float64):
    with jax.enable_x64(request.param == "float64"):
        yield request.param


@pytest.fixture(params=["scan", "fused"])
def backend(request):
    return request.param
