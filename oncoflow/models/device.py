"""Where and in what precision torch computes."""

import numpy as np
import torch
from torch import nn


def best_device() -> torch.device:
    """The GPU if there is one."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def resident(array: np.ndarray) -> torch.Tensor:
    """An array as a tensor: on the GPU if it fits there with ease, so that no batch has to wait for a copy."""
    tensor, device = torch.from_numpy(array), best_device()
    return tensor.to(device) if device.type == "cuda" and array.nbytes < torch.cuda.mem_get_info()[0] / 2 else tensor


def for_speed(module: nn.Module, bfloat16: bool) -> None:
    """Move a module to the best device. In bfloat16 on a processor, timm's plain attention beats the fused one."""
    module.to(device := best_device())
    if device.type == "cpu" and half_type(device, bfloat16):
        for layer in module.modules():
            if hasattr(layer, "fused_attn"):
                vars(layer)["fused_attn"] = False


def half_type(device: torch.device, on_cpu: bool = False) -> torch.dtype | None:
    """The type for mixed precision on a device, or None for plain float32.

    A processor gains only on backbones, so it is asked only `on_cpu`, and only if it has bfloat16 instructions.
    """
    if device.type != "cuda":
        return torch.bfloat16 if on_cpu and torch.cpu.get_capabilities().get("avx512_bf16") else None
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def mixed_precision(device: torch.device, on_cpu: bool = False) -> torch.autocast:
    """A context in which the device uses its half type, if it has one."""
    dtype = half_type(device, on_cpu)
    return torch.autocast(device.type, dtype=dtype, enabled=dtype is not None)
