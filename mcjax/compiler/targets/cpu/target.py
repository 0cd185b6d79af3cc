"""Processors of the families x86-64 and AArch64, and the one that this process runs on."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mcjax.compiler.errors import Unfusable
from mcjax.compiler.ir import LoweredStep
from mcjax.compiler.targets.cpu.emit import ARCHITECTURES, emit
from mcjax.compiler.targets.cpu.registers import AVX2, AVX512, NEON, SSE, Registers
from mcjax.compiler.targets.cpu.workload import Workload, lanes_for, workload
from mcjax.compiler.targets.target import C_FUNCTIONS, Rendering, load_llvm

if TYPE_CHECKING:
    from llvmlite.binding import ModuleRef, TargetMachine


@dataclass(frozen=True)
class CpuTarget:
    """A CPU, in LLVM's words.

    Attributes:
        triple: The architecture and the system, such as "x86_64-unknown-linux-gnu".
        cpu: The model, such as "haswell" or "generic".
        features: The extensions that are on and off, such as "+avx2,+fma".
    """

    triple: str
    cpu: str
    features: str

    @property
    def architecture(self) -> str:
        architecture, *_ = self.triple.split("-")
        return architecture.replace("arm64", "aarch64")

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple.split("-")

    @property
    def registers(self) -> Registers:
        if self.architecture == "aarch64":
            return NEON
        features = self.features.split(",")
        if "+avx512f" in features:
            return AVX512
        return AVX2 if "+avx2" in features else SSE

    @property
    def library(self) -> frozenset[str]:
        return C_FUNCTIONS

    def render(self, step: LoweredStep) -> Rendering:
        lanes = self._lanes(step)
        text = emit(step, lanes, self.registers, self.architecture, on_windows=self.is_windows)
        return Rendering(text, lanes)

    def workload(self, step: LoweredStep) -> Workload:
        return workload(step, self.registers)

    def link(self, module: "ModuleRef") -> None:
        """The loader finds the C library in the process."""

    def machine(self) -> "TargetMachine":
        target = load_llvm().Target.from_triple(self.triple)
        # Keep the large code model: the JIT may place constants more than 2 GB from the code.
        return target.create_target_machine(self.cpu, self.features, opt=2, jit=True)

    def _lanes(self, step: LoweredStep) -> int:
        return lanes_for(step, self.registers)


@functools.cache
def host() -> CpuTarget:
    """The processor that this process runs on.

    Raises:
        Unfusable: If LLVM cannot be loaded, or the processor is of another family.
    """
    llvm = load_llvm()
    triple = llvm.get_process_triple()
    try:
        features = llvm.get_host_cpu_features().flatten()
        target = CpuTarget(triple, llvm.get_host_cpu_name(), features)
    except RuntimeError:  # the processor's name alone may imply features that the system turned off
        target = CpuTarget(triple, "generic", "")
    if target.architecture not in ARCHITECTURES:
        raise Unfusable(f"cannot be compiled for {target.architecture}")
    return target
