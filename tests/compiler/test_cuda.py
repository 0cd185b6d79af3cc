"""The PTX, held against NVIDIA's assembler. The other tests here run its IR on the host."""

import re
import subprocess

import jax
import jax.numpy as jnp
import lief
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
INSTRUCTION_BYTES = 16
BRANCH = 0x947  # the opcode
HASH_INSTRUCTIONS = 60  # Threefry's 20 rounds, which every step takes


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


def longest_loop(cubin):
    """The instructions that the longest backward branch of an sm_90 kernel spans."""
    code = bytes(lief.parse(str(cubin)).get_section(".text.kernel").content)
    lengths = []
    for place in range(0, len(code), INSTRUCTION_BYTES):
        word = int.from_bytes(code[place : place + INSTRUCTION_BYTES], "little")
        # A branch's offset is a signed count of 4 bytes, in the bits 16 to 23 and then 34 to 81.
        offset = (word >> 34) % 2**48 << 8 | (word >> 16) % 2**8
        if word % 2**12 == BRANCH and offset >= 2**55:
            lengths.append((2**56 - offset) * 4 // INSTRUCTION_BYTES)
    return max(lengths)


@pytest.mark.usefixtures("usual_promotion")
def test_the_loop_of_token_is_short_and_spills_nothing(tmp_path):
    with jax.enable_x64(False):
        token = pytest.importorskip("workloads").WORKLOADS["token"]()
        plan = mcjax.explain(token.problem, token.method, token.envelopes, target="cuda")
    assert " 0 bytes spill stores" in assembled(plan.assembly, tmp_path, "sm_90")
    assert HASH_INSTRUCTIONS < longest_loop(tmp_path / "kernel.cubin") <= 340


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
