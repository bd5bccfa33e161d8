"""Where and in what precision torch computes."""

import torch


def best_device() -> torch.device:
    """The GPU if there is one."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def half_type(device: torch.device, on_cpu: bool = False) -> torch.dtype | None:
    """The type for mixed precision on a device, or None for plain float32.

    A processor gains only on large networks, so it is asked only `on_cpu`, and only if it has bfloat16 instructions.
    """
    if device.type != "cuda":
        return torch.bfloat16 if on_cpu and torch.cpu.get_capabilities().get("avx512_bf16") else None
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def mixed_precision(device: torch.device, on_cpu: bool = False) -> torch.autocast:
    """A context in which the device uses its half type, if it has one."""
    dtype = half_type(device, on_cpu)
    return torch.autocast(device.type, dtype=dtype, enabled=dtype is not None)
