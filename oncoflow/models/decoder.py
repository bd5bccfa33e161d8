"""The decoder that outlines a lesion. It is a small U-Net whose deepest level is a backbone's feature maps."""

import torch
from torch import nn
from torch.nn import functional


def _layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class OutlineDecoder(nn.Module):
    """Maps feature maps and the same image in grey (batch × side × side, 0 to 255) to lesion logits at half that side.

    The features say where the lesion is, and the image says where exactly its edge lies.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.standardise, self.dropout = nn.BatchNorm2d(channels, affine=False), nn.Dropout2d(0.1)
        self.deep = nn.Sequential(_layer(channels, 64, kernel=1), _layer(64, 64), _layer(64, 32))
        self.fine, self.coarse = _layer(1, 12, kernel=5, stride=2), _layer(12, 24, stride=2)
        self.up_to_coarse, self.up_to_fine = _layer(32 + 24, 16), _layer(16 + 12, 12)
        self.logits = nn.Conv2d(12, 1, 1)

    def forward(self, features: torch.Tensor, grey: torch.Tensor) -> torch.Tensor:
        fine = self.fine(grey[:, None].float() / 255)
        maps = self.deep(self.dropout(self.standardise(features.float())))
        for layer, skipped in ((self.up_to_coarse, self.coarse(fine)), (self.up_to_fine, fine)):
            maps = layer(torch.cat([functional.interpolate(maps, skipped.shape[2:], mode="bilinear"), skipped], 1))
        return self.logits(maps)[:, 0]
