"""NVIDIA's GPUs. LLVM writes PTX, which the driver compiles for the GPU that it finds."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mcjax.compiler.errors import Unfusable
from mcjax.compiler.ir import LoweredStep
from mcjax.compiler.targets.cuda.emit import emit
from mcjax.compiler.targets.target import C_FUNCTIONS, Rendering, load_llvm

if TYPE_CHECKING:
    from llvmlite.binding import ModuleRef, TargetMachine

_OLDEST_GPU = "sm_60"
_PTX_VERSION = "+ptx70"  # of CUDA 11.0
_MOST_TABLES = 4096 // 8 - 2  # a kernel's parameters may take 4 KB


@dataclass(frozen=True)
class CudaTarget:
    """Any GPU from Pascal on."""

    @property
    def triple(self) -> str:
        return "nvptx64-nvidia-cuda"

    @property
    def library(self) -> frozenset[str]:
        return C_FUNCTIONS

    def render(self, step: LoweredStep) -> Rendering:
        if len(step.row_bytes) + len(step.temporaries) > _MOST_TABLES:
            raise Unfusable(f"has more than the {_MOST_TABLES} arrays that a CUDA kernel can take")
        return Rendering(emit(step), lanes=1)

    def link(self, module: "ModuleRef") -> None:
        """Take the C functions from NVIDIA's libdevice, as XLA does."""
        llvm = load_llvm()
        machine = self.machine()
        module.data_layout = str(machine.target_data)
        called = [function for function in module.functions if function.name in C_FUNCTIONS]
        if not called:
            return
        library = llvm.parse_bitcode(_libdevice(called[0].name).read_bytes())
        library.triple = module.triple
        library.data_layout = module.data_layout
        for function in called:
            function.name = f"__nv_{function.name}"
        module.link_in(library)
        for function in module.functions:
            if not function.is_declaration and function.name != "kernel":
                function.linkage = "internal"
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))

    def machine(self) -> "TargetMachine":
        target = load_llvm().Target.from_triple(self.triple)
        return target.create_target_machine(_OLDEST_GPU, _PTX_VERSION, opt=2)


def _libdevice(wanted: str) -> Path:
    try:
        from cuda.pathfinder import find_bitcode_lib

        return Path(find_bitcode_lib("device"))
    except (ImportError, RuntimeError) as error:
        raise Unfusable(
            f"calls {wanted}, which on a GPU needs NVIDIA's libdevice: install mcjax's extra `cuda`"
        ) from error
