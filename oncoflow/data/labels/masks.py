"""Which files are lesion masks, and of which image."""

import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from oncoflow.data.sources.tree import FileTree, without_suffix
from oncoflow.images.decode import decode, read_file
from oncoflow.images.errors import UnreadableImage
from oncoflow.study.base import normalise_text

# The first words always mean a mask. The others also name crops and overlays, so there the pixels decide.
_SURE = r"masks?|ground ?truths?|gts?|segs?|segmentations?"
_ANY = rf"{_SURE}|labels?|lbl|annotations?|anno|rois?|contours?|outlines?|lesions?|tumou?rs?|segmented"
_IMAGE = re.compile(r"\b(images?|imgs?|scans?|originals?|raw)\b")
_MAX_LEVELS = 4


def pair_masks(files: FileTree, images: Iterable[str], candidates: Iterable[str]) -> dict[str, list[str]]:
    """The masks among the candidates, each with the images that its name fits. It may fit none."""
    by_identity = defaultdict(list)
    for name in images:
        for words in (_SURE, _ANY):
            by_identity[words, _identity(name, words, is_mask=False)].append(name)

    def owners(name: str, words: str) -> list[str]:
        count = mask_words(name, words)
        fitting = by_identity.get((words, _identity(name, words, is_mask=True)), []) if count else []
        return [image for image in fitting if mask_words(image, words) < count]

    masks = {}
    for name in candidates:
        sure = owners(name, _SURE)
        if sure or _is_named_as_mask(name):
            masks[name] = sure
        elif (likely := owners(name, _ANY)) and _holds_mask(files, name):
            masks[name] = likely
    return masks


def mask_words(name: str, words: str = _SURE) -> int:
    """How many words of a path mean a mask. An image's path may have some too, as in `Dataset_BUSI_with_GT`."""
    return len(re.findall(rf"(?<![a-z])({words})(?![a-z])", normalise_text(name)))


def _is_named_as_mask(name: str) -> bool:
    """Whether a path leaves no doubt, unlike `liver_seg_4.png` or a folder called `images and masks`."""
    *folders, stem = map(normalise_text, without_suffix(name).split("/"))
    return bool(re.search(r"\bmask( ?\d+)?$", stem) or (folders and re.fullmatch(_SURE, folders[-1])))


def looks_like_mask(pixels: np.ndarray) -> bool:
    """Whether a picture has only a few flat levels, or only black and white with the noise of compression."""
    step = 1 + max(pixels.shape[:2]) // 256
    counts = np.bincount(pixels[::step, ::step].ravel(), minlength=256)
    return bool(np.count_nonzero(counts) <= _MAX_LEVELS or counts[16:240].sum() < 0.005 * counts.sum())


def _holds_mask(files: FileTree, name: str) -> bool:
    try:
        return looks_like_mask(decode(read_file(files[name])).pixels)
    except UnreadableImage:
        return False


def _identity(name: str, words: str, *, is_mask: bool) -> tuple[str, ...]:
    """A path less the words by which an image's path differs from its mask's."""
    *folders, stem = map(normalise_text, without_suffix(name).split("/"))
    folders = [re.sub(rf"\b({words})\b", "", folder) for folder in folders]
    if is_mask:
        stem, count = re.subn(rf"(?<=.)(?<![a-z])({words})( ?\d+)?$", "", stem)
        stem = stem if count else re.sub(rf"^({words})\b", "", stem)
    return tuple(filter(None, (" ".join(_IMAGE.sub("", part).split()) for part in (*folders, stem))))
