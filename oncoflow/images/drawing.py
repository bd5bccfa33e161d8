"""Draws what a scanner adds to a scan: calipers with their measurements, and the frame of its screen."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_CALIPER_COLOURS = ((255, 255, 255), (225, 225, 225), (255, 235, 60), (70, 235, 235), (90, 240, 110))
_SCREEN_COLOURS = ((0, 0, 0), (0, 0, 0), (16, 16, 16), (10, 14, 32))
_BANNER_COLOURS = ((0, 0, 0), (48, 48, 48), (30, 52, 96))
_SETTINGS = ("L12-5", "FR 31 Hz", "Gain 54", "DR 66", "MI 0.9", "TIS 0.2")


def with_calipers(pixels: np.ndarray, rng: np.random.Generator, extent: np.ndarray | None = None) -> np.ndarray:
    """An image with one or two distance measurements across the boolean mask `extent`, or else near the centre."""
    image, (height, width) = Image.fromarray(pixels).convert("RGB"), pixels.shape[:2]
    if extent is not None and extent.any():
        rows, columns = np.flatnonzero(extent.any(1)), np.flatnonzero(extent.any(0))
        centre = np.array([columns[0] + columns[-1], rows[0] + rows[-1]]) / 2
        radii = np.array([np.ptp(columns), np.ptp(rows)]) / 2
    else:
        centre = rng.uniform((0.3, 0.25), (0.7, 0.55)) * (width, height)
        radii = rng.uniform((0.08, 0.05), (0.22, 0.14)) * (width, height)
    scale = max(0.6, max(height, width) / 600)
    draw, colour, font = ImageDraw.Draw(image), _CALIPER_COLOURS[rng.integers(len(_CALIPER_COLOURS))], _font(13 * scale)
    arm, stroke = round(rng.uniform(5, 9) * scale), max(1, round(rng.uniform(0.7, 2.2) * scale))
    tilt, is_dotted = rng.uniform(-0.35, 0.35), rng.random() < 0.7
    for number in range(rng.integers(1, 3)):
        angle = tilt + number * np.pi / 2
        ends = centre + np.outer((-1, 1), radii * (np.cos(angle), np.sin(angle)))
        arms = ((1, 0), (0, 1)) if rng.random() < 0.6 else ((0.8, 0.8), (0.8, -0.8))
        for end in ends.round():
            for offset in np.round(arm * np.array(arms)):
                draw.line([tuple(end - offset), tuple(end + offset)], colour, stroke)
        dots = int(np.linalg.norm(ends[1] - ends[0]) / (6 * scale)) if is_dotted else 0
        for x, y in np.linspace(ends[0], ends[1], dots).round():
            draw.rectangle((x, y, x + stroke - 1, y + stroke - 1), colour)
        draw.text(tuple(ends[0] + (arm, arm / 2)), str(number + 1), colour, font)
        reading = f"{number + 1} L {rng.uniform(0.4, 3):.2f} cm"
        draw.text((0.03 * width, height - (40 - 17 * number) * scale), reading, colour, font)
    return np.asarray(image)


def in_frame(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An image inside a scanner's screen: wide margins, a banner, a column of settings, a grey bar and a ruler."""
    height, width = pixels.shape[:2]
    left, right, top, bottom = (rng.uniform((0.2, 0.15, 0.16, 0.05), (0.45, 0.45, 0.3, 0.25)) * width).astype(int)
    screen = Image.new(
        "RGB", (left + width + right, top + height + bottom), _SCREEN_COLOURS[rng.integers(len(_SCREEN_COLOURS))]
    )
    screen.paste(Image.fromarray(pixels), (left, top))
    draw, line = ImageDraw.Draw(screen), max(2, width // 30)
    font = _font(0.8 * line)
    draw.rectangle((0, 0, screen.width, 3 * line), _BANNER_COLOURS[rng.integers(len(_BANNER_COLOURS))])
    draw.text((line, line // 3), "PATIENT NAME   ID 0000000   01/01/2000\nBreast   00:00:00", "white", font)
    draw.text((line // 2, top), "\n".join(_SETTINGS), (220, 220, 220), font)
    grey_bar = Image.linear_gradient("L").rotate(180).resize((line, max(1, height // 2)))
    screen.paste(grey_bar, (screen.width - 2 * line, top))
    for y in range(top, top + height, 2 * line):
        draw.line((left + width + line // 2, y, left + width + line, y), "white", 2)
    return np.asarray(screen)


def _font(size: float) -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    return ImageFont.load_default(max(6, round(size)))
