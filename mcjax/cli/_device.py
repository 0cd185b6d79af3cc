"""Choosing the device and the precision of a command."""

import os

import jax

from mcjax._util.errors import InputError, warn
from mcjax.cli._flags import Device

_GPU_CHOICES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def start() -> None:
    """Start JAX's platforms now, so that one that is absent gets a clear error."""
    try:
        jax.devices()
    except (RuntimeError, AssertionError) as error:  # JAX asserts when "cuda" finds no GPU
        platforms = os.environ.get("JAX_PLATFORMS")
        if not platforms:
            raise InputError(f"JAX cannot start: {error}") from None
        raise InputError(
            f"JAX_PLATFORMS={platforms} names a platform that JAX cannot start here. Unset it, or "
            f"install JAX for your accelerator (see docs/gpu.md). {error}".rstrip()
        ) from None


def select(device: Device | None) -> None:
    """Make `device` JAX's default, and compute in float64 unless it is a TPU."""
    start()
    try:
        platform = jax.devices(device)[0].platform
    except RuntimeError:
        remedy = "Install JAX for your accelerator (see docs/gpu.md)"
        if platforms := os.environ.get("JAX_PLATFORMS"):
            remedy = f"Unset JAX_PLATFORMS, which allows only {platforms}"
        raise InputError(
            f"--device {device}: JAX finds no such device, only {jax.default_backend()}. {remedy}, "
            "or leave --device out."
        ) from None
    if device is not None:
        jax.config.update("jax_default_device", device)
    jax.config.update("jax_enable_x64", platform != "tpu")


def warn_if_taking_every_gpu(device: Device | None) -> None:
    """Warn one of several processes, which cannot tell whether the others share its host."""
    gpus = [found for found in jax.local_devices(backend=device) if found.platform == "gpu"]
    is_chosen = any(name in os.environ for name in _GPU_CHOICES)
    if len(gpus) > 1 and not is_chosen:
        warn(
            f"This process takes {len(gpus)} GPUs and most of their memory, so another on this "
            "host would run out. Give each process its own GPU: start one with "
            "CUDA_VISIBLE_DEVICES=0, the next with CUDA_VISIBLE_DEVICES=1, and so on. If it has "
            "the host to itself, list all the GPUs there."
        )
