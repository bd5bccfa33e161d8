"""Synthetic ultrasound-like images with known lesions, for the demo and the tests."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from oncoflow.digests import code_digest
from oncoflow.files import cache_folder, move_folder, temporary_folder_in

_LABELS = ("benign", "malignant", "benign", "normal", "benign", "malignant", "normal")


def phantom_folder(count: int) -> Path:
    """A cached folder of `count` phantoms."""
    folder = cache_folder() / "phantoms" / f"{count}-{code_digest('data/sources/phantoms.py')[:12]}"
    if not folder.is_dir():
        with temporary_folder_in(folder.parent) as scratch:
            write_phantoms(scratch / "phantoms", count)
            move_folder(scratch / "phantoms", folder)
    return folder


def write_phantoms(folder: Path, count: int, seed: int = 0) -> None:
    """Class folders of images and masks. Every twelfth file is a cropped near-duplicate, for the audit to find."""
    for number in range(count):
        original = number - (number % 12 == 11)
        label = _LABELS[original % len(_LABELS)]
        image, mask = draw_phantom(label, np.random.default_rng([seed, original]))
        if original != number:
            image, mask = image[6:-4, 8:-6], mask[6:-4, 8:-6]
        (folder / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / label / f"phantom-{seed}-{number:04d}.png")
        Image.fromarray(mask).save(folder / label / f"phantom-{seed}-{number:04d}_mask.png")


def draw_phantom(label: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An image and its mask: no mass, a smooth one with posterior enhancement, or a spiculated one with a shadow."""
    height, width = int(rng.integers(150, 190)), int(rng.integers(180, 230))
    y, x = np.mgrid[:height, :width].astype(np.float32)

    def texture(sigma_x: float, sigma_y: float) -> np.ndarray:
        noise = cv2.GaussianBlur(rng.standard_normal((height, width), np.float32), (0, 0), sigma_x, sigmaY=sigma_y)
        return noise / noise.std()

    echo = (0.5 + 0.08 * texture(9, 2) + 0.05 * texture(3, 2)) * (1.1 - 0.4 * y / height)
    lesion = np.zeros((height, width), bool)
    if label != "normal":
        malignant = label == "malignant"
        cx, cy, radius = rng.uniform(0.22, 0.78) * width, rng.uniform(0.25, 0.6) * height, rng.uniform(16, 27)
        dx, dy = (x - cx) / (rng.uniform(0.85, 1.1) if malignant else rng.uniform(1.2, 1.6)), y - cy
        angle = np.arctan2(dy, dx)
        roughness = rng.uniform(0.08, 0.18) if malignant else rng.uniform(0, 0.03)
        edge = 1 + roughness * sum(np.sin(lobes * angle + rng.uniform(0, 7)) for lobes in (3, 5, 8))
        lesion = np.hypot(dx, dy) < radius * edge
        posterior = np.exp(-((dx / radius) ** 4)) * np.clip(dy / radius, 0, 1)
        echo *= 1 + posterior * (rng.uniform(-0.5, -0.1) if malignant else rng.uniform(0, 0.4))
        echo *= 1 - rng.uniform(0.6, 0.85) * cv2.GaussianBlur(lesion.astype(np.float32), (0, 0), 1 + malignant)
    image = np.clip(255 * echo * (1 + 0.18 * texture(1.2, 0.7)), 0, 255)
    return image.astype(np.uint8), lesion.astype(np.uint8) * 255
