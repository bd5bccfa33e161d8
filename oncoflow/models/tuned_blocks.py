"""The few transformer blocks that are fine-tuned on top of a frozen backbone's cached feature maps."""

import copy
from collections.abc import Iterable, Sequence

import torch
from torch import nn


class TunedBlocks(nn.Module):
    """Runs the blocks on the last `width` channels of feature maps, as tokens, and appends the output as channels."""

    def __init__(self, blocks: Iterable[nn.Module] = (), width: int = 0) -> None:
        super().__init__()
        self.blocks, self.width = nn.Sequential(*blocks), width

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        if not self.blocks:
            return maps
        channels_last = maps.permute(0, 2, 3, 1)
        tokens = self.blocks(channels_last[..., -self.width :].flatten(1, 2))
        return torch.cat([channels_last, tokens.unflatten(1, channels_last.shape[1:3])], 3).permute(0, 3, 1, 2)


def average_weights(fitted: Sequence[TunedBlocks]) -> TunedBlocks:
    """The mean of several fits' weights (a model soup).

    All fits start from the same weights and stay close to them, so one averaged copy serves all heads.
    """
    mean, states = copy.deepcopy(fitted[0]), [blocks.state_dict() for blocks in fitted]
    mean.load_state_dict({name: torch.stack([state[name] for state in states]).mean(0) for name in states[0]})
    return mean
