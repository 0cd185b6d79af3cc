"""The PTX, held against NVIDIA's assembler. The other tests here run its IR on the host."""

import re
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import stand_in
from jax import lax

import mcjax
from mcjax.backends.fused import cuda_kernel
from mcjax.compiler import Unfusable, lower, runs_last
from mcjax.compiler.targets.target import C_FUNCTIONS

pathfinder = pytest.importorskip("cuda.pathfinder")

SMALL_WORKLOADS = ["scalar", "token", "demo"]


def assembled(ptx, folder, architecture):
    """What ptxas reports of a kernel that it must accept."""
    source = folder / "kernel.ptx"
    source.write_text(ptx)
    ptxas = pathfinder.find_nvidia_binary_utility("ptxas")
    command = [ptxas, f"-arch={architecture}", "-v", source, "-o", folder / "kernel.cubin"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
    return finished.stderr


@pytest.mark.slow
@pytest.mark.usefixtures("usual_promotion")
def test_every_workload_assembles_and_the_small_ones_spill_nothing(precision, tmp_path):
    workloads = pytest.importorskip("workloads").WORKLOADS
    for name, make in workloads.items():
        workload = make()
        plan = mcjax.explain(workload.problem, workload.method, workload.envelopes, target="cuda")
        assert plan.fuses, plan.reason
        for architecture in ("sm_80", "sm_90"):
            report = assembled(plan.assembly, tmp_path, architecture)
            if precision == "float32" and name in SMALL_WORKLOADS:
                assert " 0 bytes spill stores" in report


def test_every_library_function_comes_from_libdevice(program_of, tmp_path):
    def step(k, single, double):
        def every(x):
            names = "sin cos tan asin acos atan sinh cosh erf erfc"
            unary = [getattr(lax, name)(x) for name in names.split()]
            return sum(unary) + lax.atan2(x, -x) + lax.nextafter(x, -x) + lax.rem(x, x + 1)

        return every(single), every(double)

    program, _ = program_of(step, [np.float32(0), np.float64(0)])
    ptx = cuda_kernel.Kernel(program).assembly
    assert {f"__nv_{name}" for name in C_FUNCTIONS} <= set(re.findall(r"__nv_\w+", ptx))
    assert ".extern" not in ptx
    assembled(ptx, tmp_path, "sm_90")


def test_without_libdevice_a_step_that_needs_it_is_refused(program_of, monkeypatch):
    monkeypatch.delattr(pathfinder, "find_bitcode_lib")
    assert cuda_kernel.Kernel(program_of(lambda k, x: (jnp.exp(x),), [0.0])[0]).assembly
    with pytest.raises(Unfusable, match="calls tan, .* extra `cuda`"):
        cuda_kernel.Kernel(program_of(lambda k, x: (jnp.tan(x),), [0.0])[0])


def test_more_arrays_than_a_launch_can_pass_are_refused(program_of):
    program, _ = program_of(lambda k, *carry: carry, [np.int32(0)] * 511)
    with pytest.raises(Unfusable, match="more than the 510 arrays"):
        cuda_kernel.Kernel(program)


def test_arrays_that_all_runs_walk_together_have_the_runs_last(program_of):
    def step(k, row, vector, table):
        return row + 1, vector * 2, table.at[row].add(1)

    program, shared = program_of(step, [np.int32(0), np.zeros(200), np.zeros((200, 4))])
    assert runs_last(lower(program)) == {len(shared) + 1}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_subnormal_arguments_count_since_a_gpu_keeps_them(program_of, driver, dtype):
    def step(k, x, y):
        return jnp.log(x), y**0.25

    x = np.finfo(dtype).smallest_subnormal * np.array([1, 3, 1e3, 5e6], dtype)
    program, shared = program_of(step, [x[0], x[0]])
    driver.flushes_subnormals = False
    found = stand_in.KernelOnNumPy(program).advance(shared, [], [x, x], 0, 1)
    np.testing.assert_allclose(found, [np.log(x), x**0.25], rtol=4 * np.finfo(dtype).eps)


def test_arrays_of_the_wrong_size_never_reach_the_gpu(program_of, driver):
    program, shared = program_of(lambda k, x: (x + 1,), [np.zeros(3, "i4")])
    with pytest.raises(AssertionError, match="The kernel takes"):
        jax.jit(cuda_kernel.Kernel(program))(shared, [], [np.zeros((5, 2), "i4")], 0, 1)
    assert not driver.launches


def test_a_product_that_is_used_twice_has_one_rounding(program_of):
    def ptx(function):
        program, _ = program_of(lambda k, a, b: (function(a * b, b), b), [np.float32(0)] * 2)
        return cuda_kernel.Kernel(program).assembly

    assert "fma" in ptx(lambda product, b: product - b)
    twice = ptx(lambda product, b: product - jnp.maximum(product, b))
    assert "fma" not in twice
    assert "mul.rn.f32" in twice  # which ptxas may not fuse either
