"""python -m benchmarks.peers.timm_loop BACKBONE FILE...: the seconds of one plain float32 epoch, at 224 pixels.

The images are in memory, and two batches run before the clock starts.
"""

import sys
import time

import numpy as np
import timm
import torch
from PIL import Image

files = sys.argv[2:]
images = torch.tensor(np.stack([Image.open(path).convert("RGB").resize((224, 224)) for path in files]))
images, labels = images.permute(0, 3, 1, 2).contiguous(), torch.arange(len(files)) % 3
model = timm.create_model(sys.argv[1], pretrained=True, num_classes=3)
optimiser = torch.optim.AdamW(model.parameters(), 1e-4)


def train(order):
    for batch in order.split(16):
        inputs = (images[batch] / 255 - 0.45) / 0.225
        loss = torch.nn.functional.cross_entropy(model(inputs.flip(3) if batch[0] % 2 else inputs), labels[batch])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()


train(torch.arange(32))
start = time.perf_counter()
train(torch.randperm(len(files)))
print(time.perf_counter() - start)
