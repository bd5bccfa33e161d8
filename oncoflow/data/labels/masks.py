"""Finds the files that are lesion masks, and pairs each with its images."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from oncoflow.data.sources.tree import FileTree, without_suffix
from oncoflow.images.decode import decode, read_file
from oncoflow.images.errors import UnreadableImage
from oncoflow.study.base import normalise_text

# The words in the first pattern always mean a mask. The second adds words that also name crops and overlays,
# so a file with one of those is a mask only if its pixels look like one.
_MASK_WORDS = r"masks?|ground ?truths?|gts?|segs?|segmentations?"
_POSSIBLE_MASK_WORDS = (
    rf"{_MASK_WORDS}|labels?|lbl|annotations?|anno|rois?|contours?|outlines?|lesions?|tumou?rs?|segmented"
)
_IMAGE_WORDS = re.compile(r"\b(images?|imgs?|scans?|originals?|raw)\b")
_MAX_LEVELS = 4


def pair_masks(files: FileTree, names: Sequence[str]) -> dict[str, list[str]]:
    """The masks among these image files, each with the images that its name matches. A mask may match none."""
    images_by_key, images_by_number = defaultdict(list), defaultdict(list)
    for name in names:
        key = _pairing_key(name, _MASK_WORDS, is_mask=False)
        images_by_key[_MASK_WORDS, key].append(name)
        images_by_key[_POSSIBLE_MASK_WORDS, _pairing_key(name, _POSSIBLE_MASK_WORDS, is_mask=False)].append(name)
        if key and (match := re.fullmatch(r"[^\W\d]+ (\d.*)", key[-1])):
            images_by_number[*key[:-1], match[1]].append(name)

    def matching_images(name: str, pattern: str) -> list[str]:
        count = count_mask_words(name, pattern)
        same_key = images_by_key.get((pattern, _pairing_key(name, pattern, is_mask=True)), []) if count else []
        return [image for image in same_key if count_mask_words(image, pattern) < count]

    def image_with_other_prefix(name: str) -> list[str]:
        """`mask_07.png` belongs to `bus_07.png`, if no other image has that number."""
        if not re.match(r"mask\b", normalise_text(name.rpartition("/")[2])):
            return []
        same_number = images_by_number.get(_pairing_key(name, _MASK_WORDS, is_mask=True), [])
        images = [image for image in same_number if count_mask_words(image) < count_mask_words(name)]
        return images if len(images) == 1 else []

    masks = {}
    for name in names:
        certain = matching_images(name, _MASK_WORDS) or image_with_other_prefix(name)
        if certain or _is_named_as_mask(name):
            masks[name] = certain
        elif (likely := matching_images(name, _POSSIBLE_MASK_WORDS)) and _holds_mask(files, name):
            masks[name] = likely
    return masks


def masks_of_images(images_by_mask: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """The result of `pair_masks` the other way round: each image that has masks, with those masks."""
    masks_by_image: dict[str, list[str]] = {}
    for mask, images in images_by_mask.items():
        for image in images:
            masks_by_image.setdefault(image, []).append(mask)
    return masks_by_image


def count_mask_words(name: str, pattern: str = _MASK_WORDS) -> int:
    """How many words of a path mean a mask. An image's path may have some too, as in `Dataset_BUSI_with_GT`."""
    return len(re.findall(rf"(?<![a-z])({pattern})(?![a-z])", normalise_text(name)))


def _is_named_as_mask(name: str) -> bool:
    """Whether a path clearly names a mask, unlike `liver_seg_4.png` or a folder called `images and masks`."""
    *folders, stem = map(normalise_text, without_suffix(name).split("/"))
    return bool(re.search(r"\bmask( ?\d+)?$", stem) or (folders and re.fullmatch(_MASK_WORDS, folders[-1])))


def looks_like_mask(pixels: np.ndarray) -> bool:
    """Whether an image has only a few intensity levels, or only black and white plus compression noise."""
    step = 1 + max(pixels.shape[:2]) // 256
    counts = np.bincount(pixels[::step, ::step].ravel(), minlength=256)
    return bool(np.count_nonzero(counts) <= _MAX_LEVELS or counts[16:240].sum() < 0.005 * counts.sum())


def _holds_mask(files: FileTree, name: str) -> bool:
    try:
        return looks_like_mask(decode(read_file(files[name])).pixels)
    except UnreadableImage:
        return False


def _pairing_key(name: str, pattern: str, *, is_mask: bool) -> tuple[str, ...]:
    """A key that an image and its mask share: the path without the words that mean a mask or an image."""
    *folders, stem = map(normalise_text, without_suffix(name).split("/"))
    folders = [re.sub(rf"\b({pattern})\b", "", folder) for folder in folders]
    if is_mask:
        stem, count = re.subn(rf"(?<=.)(?<![a-z])({pattern})( ?\d+)?$", "", stem)
        stem = stem if count else re.sub(rf"^({pattern})\b", "", stem)
    return tuple(filter(None, (" ".join(_IMAGE_WORDS.sub("", part).split()) for part in (*folders, stem))))
