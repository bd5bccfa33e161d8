"""Chooses the device and the numeric precision, as a Lightning Fabric."""

import logging
import os
from typing import Any, Literal

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins import MixedPrecision
from lightning_fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning_fabric.strategies import DDPStrategy

from oncoflow.training.distributed import world_size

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
    """A Fabric for this process's device, by default a GPU if there is one. Several workers train data-parallel.

    Mixed precision uses bfloat16 where the device has it. Otherwise a GPU uses float16, and a CPU stays in float32.
    """
    accelerator = accelerator or ("cuda" if torch.cuda.is_available() else "cpu")
    # With an explicit environment, Fabric does not look for SLURM or MPI around this process.
    plugins: list[Any] = [TorchElasticEnvironment() if world_size() > 1 else LightningEnvironment()]
    if accelerator == "cuda":
        # TF32 rounds float32 inputs to 10 bits, which is enough to move a feature across a tree's threshold.
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        if mixed_precision:
            has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
            plugins.append(AutocastPrecision("bf16-mixed" if has_bfloat16 else "16-mixed", "cuda"))
    elif mixed_precision and torch.cpu.get_capabilities().get("avx512_bf16"):
        plugins.append(AutocastPrecision("bf16-mixed", "cpu"))
    if world_size() == 1:
        return Fabric(accelerator=accelerator, devices=1, plugins=plugins)
    # A timm backbone can hold layers that its features do not pass through.
    strategy, devices = DDPStrategy(find_unused_parameters=True), int(os.environ["LOCAL_WORLD_SIZE"])
    nodes = world_size() // devices
    fabric = Fabric(accelerator=accelerator, strategy=strategy, devices=devices, num_nodes=nodes, plugins=plugins)
    fabric.launch()
    return fabric
