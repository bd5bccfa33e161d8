"""Chooses the device and the numeric precision, as a Lightning Fabric."""

import logging
from typing import Any, Literal

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins import MixedPrecision
from lightning_fabric.plugins.environments import LightningEnvironment

logging.getLogger("lightning_fabric").setLevel(logging.WARNING)


class AutocastPrecision(MixedPrecision):
    """Mixed precision that leaves a module's inputs and outputs as they are.

    Fabric's own plugin casts every float input to half precision, which would round masks and cached features.
    """

    def convert_input(self, data: Any) -> Any:
        return data

    def convert_output(self, data: Any) -> Any:
        return data


def create_fabric(*, mixed_precision: bool, accelerator: Literal["cpu", "cuda"] | None = None) -> Fabric:
    """A Fabric for one device, by default the GPU if there is one.

    Mixed precision uses bfloat16 where the device has it. Otherwise a GPU uses float16, and a CPU stays in float32.
    """
    accelerator = accelerator or ("cuda" if torch.cuda.is_available() else "cpu")
    # With an explicit environment, Fabric does not look for SLURM or MPI around this process.
    plugins: list[Any] = [LightningEnvironment()]
    if accelerator == "cuda":
        # TF32 rounds float32 inputs to 10 bits, which is enough to move a feature across a tree's threshold.
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        if mixed_precision:
            has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
            plugins.append(AutocastPrecision("bf16-mixed" if has_bfloat16 else "16-mixed", "cuda"))
    elif mixed_precision and torch.cpu.get_capabilities().get("avx512_bf16"):
        plugins.append(AutocastPrecision("bf16-mixed", "cpu"))
    return Fabric(accelerator=accelerator, devices=1, plugins=plugins)
