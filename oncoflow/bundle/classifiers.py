"""Linear models and trees as plain arrays, so that an export needs neither pickle nor the library that fitted them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

FILE = "classifier.safetensors"


@dataclass(frozen=True)
class Linear:
    """Logits are `vectors · weight + bias`."""

    weight: np.ndarray
    bias: np.ndarray

    def logits(self, vectors: np.ndarray) -> np.ndarray:
        """Rows × classes."""
        return np.einsum("rf,cf->rc", vectors, self.weight) + self.bias

    def randomised(self, rng: np.random.Generator) -> "Linear":
        """The same weights in a random order."""
        return Linear(rng.permuted(self.weight, axis=1), self.bias)


@dataclass(frozen=True)
class Trees:
    """The nodes of all trees in one list. A row goes left if its `feature` is at most `threshold`.

    A leaf is its own child. The leaves' `value`s add up to logits or, if they are `votes`, to probabilities.
    """

    roots: np.ndarray
    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    value: np.ndarray
    votes: np.ndarray

    def logits(self, vectors: np.ndarray) -> np.ndarray:
        """Rows × classes."""
        nodes = np.tile(self.roots, (len(vectors), 1))
        while (self.left[nodes] != nodes).any():
            feature_values = np.take_along_axis(vectors, self.feature[nodes], axis=1)
            nodes = np.where(feature_values <= self.threshold[nodes], self.left[nodes], self.right[nodes])
        total = self.value[nodes].sum(axis=1)
        # Adding half a vote keeps the logit of a class with no votes finite.
        return np.log(total + 0.5) if self.votes[0] else total

    def randomised(self, rng: np.random.Generator) -> "Trees":
        """The same tree structure, with the split features and the node values shuffled."""
        return replace(self, feature=rng.permutation(self.feature), value=rng.permutation(self.value))


@dataclass(frozen=True)
class Classifier:
    """An ensemble that averages several fitted models. Its logits sum to zero, as a network's do."""

    fits: list[Linear | Trees]

    def logits(self, vectors: np.ndarray) -> np.ndarray:
        """Rows × classes."""
        logits = np.mean([fit.logits(vectors) for fit in self.fits], axis=0)
        return (logits - logits.mean(axis=1, keepdims=True)).astype(np.float32)

    def randomised(self, seed: int) -> "Classifier":
        """A classifier of the same shape with randomised parameters."""
        rng = np.random.default_rng(seed)
        return Classifier([fit.randomised(rng) for fit in self.fits])

    def save(self, folder: Path) -> None:
        """Write the arrays into an exported model's folder."""
        arrays = {f"{index}.{name}": array for index, fit in enumerate(self.fits) for name, array in vars(fit).items()}
        save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, folder / FILE)

    @classmethod
    def load(cls, folder: Path) -> "Classifier":
        """Read the arrays in an exported model's folder."""
        fits: dict[int, dict[str, np.ndarray]] = {}
        for key, array in load_file(folder / FILE).items():
            index, name = key.split(".")
            fits.setdefault(int(index), {})[name] = array
        return cls([Trees(**fit) if "roots" in fit else Linear(**fit) for _, fit in sorted(fits.items())])


def pooled(maps: np.ndarray, grid: int) -> np.ndarray:
    """Average-pool feature maps (… × channels × height × width) to `grid` × `grid` cells, flattened to vectors."""
    rows = np.array_split(maps, min(grid, maps.shape[-2]), axis=-2)
    cells = [cell for row in rows for cell in np.array_split(row, min(grid, maps.shape[-1]), axis=-1)]
    return np.concatenate([cell.mean(axis=(-2, -1), dtype=np.float32) for cell in cells], axis=-1)
