"""What is put to the test: one back end, on one platform, in one precision."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import jax

import mcjax
from mcjax._util.errors import InputError
from mcjax.backends import BackendName
from mcjax.cli._check._machine import Platform
from mcjax.engine import Envelopes

SEED = 2026


@dataclass(frozen=True)
class Subject:
    platform: Platform
    backend: BackendName
    precision: str

    def __str__(self) -> str:
        return f"{self.backend} on {self.platform.name} in {self.precision}"

    @property
    def exists(self) -> bool:
        return self.backend == "scan" or self.platform.has_fused

    @contextmanager
    def selected(self) -> Iterator[None]:
        """Compute in this precision, on all of this platform's devices."""
        with jax.default_device(self.platform.name), jax.enable_x64(self.precision == "float64"):
            yield

    def simulate(
        self,
        problem: mcjax.Problem | mcjax.Process,
        method: mcjax.Method | None = None,
        *,
        runs: int | range,
        record: Sequence[int],
        envelopes: Envelopes | None = None,
        under_jit: bool = False,
    ) -> mcjax.Result:
        """Take runs up to the last recorded step, and refuse a result that came another way."""

        def call(key: jax.Array) -> mcjax.Result:
            return mcjax.simulate(
                problem,
                method,
                key=key,
                runs=runs,
                steps=record[-1],
                record=record,
                envelopes=envelopes,
                backend=self.backend,
                progress=False,
            )

        key = jax.random.key(SEED, impl="threefry2x32")
        result = jax.jit(call)(key) if under_jit else call(key)
        settings = result.settings
        asked = f"{self.backend} on {self.platform.kind} in {self.precision}"
        ran = f"{result.backend} on {settings['device']} in {settings['precision']}"
        if ran != asked:
            raise InputError(f"The result is from {ran}, not from {asked}.")
        return result
