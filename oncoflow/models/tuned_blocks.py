"""The few blocks of a transformer that go on learning above its cached maps."""

import copy
from collections.abc import Iterable, Sequence

import torch
from torch import nn


class TunedBlocks(nn.Module):
    """Reads the last `width` channels of feature maps as tokens, and adds what the blocks make of them."""

    def __init__(self, blocks: Iterable[nn.Module] = (), width: int = 0) -> None:
        super().__init__()
        self.blocks, self.width = nn.Sequential(*blocks), width

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        if not self.blocks:
            return maps
        cells = maps.permute(0, 2, 3, 1)
        tokens = self.blocks(cells[..., -self.width :].flatten(1, 2))
        return torch.cat([cells, tokens.unflatten(1, cells.shape[1:3])], 3).permute(0, 3, 1, 2)


def average_weights(fitted: Sequence[TunedBlocks]) -> TunedBlocks:
    """The mean of several fits' weights. All start from the same ones and stay near, so one copy serves all heads."""
    mean, states = copy.deepcopy(fitted[0]), [blocks.state_dict() for blocks in fitted]
    mean.load_state_dict({name: torch.stack([state[name] for state in states]).mean(0) for name in states[0]})
    return mean
