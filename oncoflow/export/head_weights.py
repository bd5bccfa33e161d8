"""A network's heads as torch weights in a bundle, which is the folder of an exported model.

Explanations need their gradients, but not the backbone's.
"""

from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file

from oncoflow.bundle.manifest import Architecture
from oncoflow.models.heads import AttentionHead, Head, HeadEnsemble, PooledHead

FILE = "heads.safetensors"
# Bundles of formats 1 and 2 hold the whole network in this file, and the heads' names have this prefix.
_OLD_FILE, _OLD_PREFIX = "weights.safetensors", "bag."


def save_heads(heads: HeadEnsemble, folder: Path) -> None:
    """Write the heads' weights into their network's folder in a bundle."""
    save_file({name: value.contiguous().clone() for name, value in heads.state_dict().items()}, folder / FILE)


def load_heads(folder: Path, architecture: Architecture, classes: int) -> HeadEnsemble:
    """The trained heads in a network's folder, in evaluation mode."""
    heads = HeadEnsemble(_untrained_head(architecture, classes) for _ in range(architecture.copies))
    file, prefix = (FILE, "") if (folder / FILE).is_file() else (_OLD_FILE, _OLD_PREFIX)
    with safe_open(folder / file, "pt") as weights:
        heads.load_state_dict({name: weights.get_tensor(prefix + name) for name in heads.state_dict()})
    return heads.eval().requires_grad_(False)


def _untrained_head(architecture: Architecture, classes: int) -> Head:
    if architecture.head == "attention":
        return AttentionHead(architecture.channels, classes, architecture.width)
    return PooledHead(architecture.channels, classes, architecture.width, architecture.batch_norm)
