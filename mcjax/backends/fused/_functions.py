"""A kernel among a program's JAX functions, for calls under `jax.jit` and `jax.vmap`."""

from dataclasses import dataclass

import jax

from mcjax._util.calls_to_python import on_host_or_else
from mcjax.backends._contract import Array, Arrays, Step
from mcjax.backends.fused._stacking import Launch, stacking
from mcjax.backends.scan import Batched


@dataclass(frozen=True)
class KernelFunctions:
    """XLA starts and observes the runs, and a kernel advances them.

    Attributes:
        platform: The one that the kernel serves, as JAX names it when it lowers.
        may_fall_back: Whether XLA takes the steps too, on another platform and in an export.
    """

    launch: Launch
    platform: str
    xla: Batched
    may_fall_back: bool

    def begin(self, shared: Arrays, numbers: Array) -> tuple[Arrays, Arrays]:
        return self.xla.begin(shared, numbers)

    def observe(self, shared: Arrays, data: Arrays, carry: Arrays) -> Arrays:
        return self.xla.observe(shared, data, carry)

    def advance(
        self, shared: Arrays, data: Arrays, carry: Arrays, start: Step, stop: Step
    ) -> Arrays:
        kernel = stacking(self.launch, self.xla.program)
        arguments = list(shared), list(data), list(carry), start, stop
        if not self.may_fall_back:
            return kernel(*arguments)
        leaves, structure = jax.tree.flatten(arguments)

        def by_kernel(*leaves: jax.Array) -> list[jax.Array]:
            return kernel(*structure.unflatten(leaves))

        def by_xla(*leaves: jax.Array) -> list[jax.Array]:
            return self.xla.advance(*structure.unflatten(leaves))

        return on_host_or_else(by_kernel, by_xla, *leaves, platform=self.platform)
