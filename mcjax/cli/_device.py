"""Choosing the device and the precision of a command."""

import jax

from mcjax._errors import InputError


def select(device: str | None) -> None:
    """Make `device` JAX's default, and compute in float64 unless it is a TPU."""
    try:
        platform = jax.devices(device)[0].platform
    except RuntimeError:
        raise InputError(
            f"--device {device}: JAX finds no such device, only {jax.default_backend()}. Install "
            "JAX for your accelerator (see docs/batches.md), or leave --device out."
        ) from None
    if device is not None:
        jax.config.update("jax_default_device", device)
    jax.config.update("jax_enable_x64", platform != "tpu")
