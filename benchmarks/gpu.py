"""python -m benchmarks.gpu [cuda|cpu]: fine-tuning beside a plain mixed-precision timm loop, on synthetic images.

Both start from random weights, and read the same images from memory. Ours also augments them. The first epoch is a
warm-up, and the second is timed.
"""

import sys
import time

import timm
import torch
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.harness import HEADER, Cost, row
from oncoflow.training.optimisers import TrainingConfig
from oncoflow.training.trainer import Trainer
from tests.gpu.support import fine_tune_module, fit, squares

BACKBONES = ("convnext_tiny", "resnet50", "efficientnet_b0")
SIZE, VALIDATION_IMAGES = 224, 2


def ours(backbone, dataset, batch_size, device):
    trainer, ends = Trainer.create(mixed_precision=True, accelerator=device), []
    config = TrainingConfig(epochs=2, batch_size=batch_size, learning_rate=1e-4)
    module = fine_tune_module(trainer, backbone, SIZE)
    fit(
        trainer,
        module,
        dataset,
        config,
        validation_images=VALIDATION_IMAGES,
        on_epoch=lambda _: ends.append(time.perf_counter()),
    )
    return ends[1] - ends[0]


def plain_loop(backbone, dataset, batch_size, device):
    batch = dataset.subset(dataset.ids[VALIDATION_IMAGES:]).as_batch()
    options = {"num_workers": 4, "pin_memory": True, "persistent_workers": True} if device == "cuda" else {}
    loader = DataLoader(
        TensorDataset(batch.image.permute(0, 3, 1, 2), batch.label), batch_size, shuffle=True, **options
    )
    model = timm.create_model(backbone, num_classes=3).to(device)
    optimiser, ends = torch.optim.AdamW(model.parameters(), 1e-4), []
    for _ in range(2):
        for images, labels in loader:
            with torch.autocast(device, torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(
                    model((images.to(device) / 255 - 0.45) / 0.225), labels.to(device)
                )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        loss.item()  # This waits for the device.
        ends.append(time.perf_counter())
    return ends[1] - ends[0]


def main(device="cuda"):
    images, batch_size = (4096, 64) if device == "cuda" else (16, 8)
    dataset = squares(images + VALIDATION_IMAGES, SIZE, 1024)
    print(f"{torch.cuda.get_device_name() if device == 'cuda' else 'CPU'}, batches of {batch_size}\n\n{HEADER}")
    for backbone in BACKBONES:
        costs = (Cost(loop(backbone, dataset, batch_size, device)).per(images) for loop in (ours, plain_loop))
        print(row(f"Fine-tuning {backbone}, an image", *costs, "2 times"), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
