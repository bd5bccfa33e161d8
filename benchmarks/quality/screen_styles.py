"""These styles imitate what scanners, sonographers and phones add to a scan.

They were written without sight of the code that they test. Each takes uint8 grey or RGB pixels and returns uint8 RGB.
"""

import io
from functools import partial

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

WHITE, GREY, BLACK = (255, 255, 255), (200, 200, 200), (0, 0, 0)
YELLOW, GREEN, CYAN = (245, 230, 70), (80, 225, 100), (90, 215, 235)
SETTINGS = ("B", "Frq 12.0", "Gn 48", "DR 69", "FR 32 Hz", "Map F/0", "D 4.0 cm", "AO% 100")


def _image(pixels):
    return Image.fromarray(pixels).convert("RGB")


def _jpeg(pixels, quality):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=int(quality))
    return np.array(Image.open(stream))


def _text(draw, at, words, size, ink, anchor="la"):
    draw.text(tuple(at), words, fill=ink, font=ImageFont.load_default(size), anchor=anchor)


class _Pen:
    """A pen collects marks of one ink. It smooths them by drawing at three times the size."""

    def __init__(self, pixels, rng, smooth):
        self.pixels, self.scale = np.array(_image(pixels)), 3 if smooth else 1
        self.height, self.width = pixels.shape[:2]
        self.radius, self.font = int(rng.integers(4, 8)) + self.width // 400, int(rng.integers(12, 17))
        self.layer = Image.new("L", (self.width * self.scale, self.height * self.scale))
        self.draw = ImageDraw.Draw(self.layer)
        self.draw.fontmode = "L" if smooth else "1"

    def line(self, points, width=1):
        points = np.round(np.asarray(points) * self.scale)
        self.draw.line([tuple(point) for point in points], fill=255, width=width * self.scale)

    def dot(self, at, size=2):
        x, y = np.round((at - size // 2) * self.scale)
        self.draw.rectangle((x, y, x + size * self.scale - 1, y + size * self.scale - 1), fill=255)

    def text(self, at, words, anchor="la"):
        _text(self.draw, np.round(np.asarray(at) * self.scale), words, self.font * self.scale, 255, anchor)

    def mark(self, at, shape, width=1):
        corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]) * round(0.75 * self.radius)
        strokes = {
            "+": np.array([[(-1, 0), (1, 0)], [(0, -1), (0, 1)]]) * self.radius,
            "x": [corners[[0, 2]], corners[[1, 3]]],
            "square": [corners],
            "circle": [_circle(17) * 0.8 * self.radius],
        }
        for stroke in strokes[shape]:
            self.line(np.round(at) + stroke, width)

    def finish(self, ink, shadow=False):
        alpha, out = np.array(self.layer.reduce(self.scale), np.float32)[..., None] / 255, self.pixels
        if shadow:
            out = out * (1 - 0.9 * cv2.dilate(alpha, np.ones((3, 3), np.uint8))[..., None])
        return np.round(out * (1 - alpha) + alpha * ink).astype(np.uint8)


def _circle(count):
    angles = np.linspace(0, 2 * np.pi, count)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def _diameters(pixels, rng, mask):
    """Return the ends of the lesion's long and short diameters, as placed by an unsteady hand."""
    size = np.array(pixels.shape[1::-1])
    if mask is None or not mask.any():
        angle, half = rng.uniform(-0.5, 0.5), rng.uniform(0.1, 0.22) * size.min()
        turn = np.array([(np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))])
        points = (_circle(65) * (half, half * rng.uniform(0.5, 0.8))) @ turn + rng.uniform(0.35, 0.6, 2) * size
    else:
        points = np.argwhere(mask)[:, ::-1]
    points = points - (centre := points.mean(axis=0))
    axes = np.linalg.eigh(points.T @ points)[1][:, ::-1]
    along, ends = points @ axes, []
    for axis in (0, 1):
        across = np.abs(along[:, 1 - axis])
        chord = along[across <= across.min() + 3, axis]
        ends.append(centre + np.outer([chord.min(), chord.max()], axes[:, axis]))
    return np.clip(np.array(ends) + rng.normal(0, 1.5, (2, 2, 2)), 8, size - 9)


def _measure(pen, ends, shapes, line=None, width=1, numbers=True):
    """Draw calipers on each diameter, and return the lines of a results box."""
    results = []
    for number, ((start, end), shape) in enumerate(zip(ends, shapes, strict=False), 1):
        length = np.linalg.norm(end - start)
        steps = np.linspace(start, end, max(3, round(length / (pen.radius + 2))))
        pen.mark(start, shape, width)
        pen.mark(end, shape, width)
        if line == "solid":
            pen.line([start, end])
        elif line == "dashed":
            for dash in zip(steps[1::2], steps[2::2], strict=False):
                pen.line(dash)
        elif line == "dotted":
            for step in steps[1:-1]:
                pen.dot(step)
        if numbers:
            pen.text(start + np.array([-1, -1]) * pen.radius, str(number), "rb")
        results.append(f"{number} L {length / 130:.2f} cm")
    return results


def _results(pen, lines, right, box=False):
    width, height = 7 * pen.font, len(lines) * (pen.font + 4) + 6
    x, y = pen.width - width - 8 if right else 8, pen.height - height - 8
    if box:
        pen.pixels[y : y + height, x : x + width] = 12
        pen.line([(x, y), (x + width, y), (x + width, y + height), (x, y + height), (x, y)])
    for row, words in enumerate(lines):
        pen.text((x + 6, y + 3 + row * (pen.font + 4)), words)


def yellow_dotted_box(pixels, rng, mask):
    """Numbered yellow crosses are joined by dots, and an opaque box holds the results."""
    pen = _Pen(pixels, rng, smooth=False)
    _results(pen, _measure(pen, _diameters(pixels, rng, mask), "++", "dotted"), right=False, box=True)
    return pen.finish(YELLOW)


def white_shadowed_crosses(pixels, rng, mask):
    """Bold white crosses and x marks have a dark outline and no line between them."""
    pen = _Pen(pixels, rng, smooth=False)
    _measure(pen, _diameters(pixels, rng, mask), "+x", width=2, numbers=False)
    pen.text((pen.width * rng.uniform(0.05, 0.3), pen.height - 32), f"RT BREAST {rng.integers(1, 13)}:00 3 CM FN")
    return pen.finish(WHITE, shadow=True)


def green_dashed_squares(pixels, rng, mask):
    """Smooth green squares are joined by dashes, and the results are written over the tissue."""
    pen = _Pen(pixels, rng, smooth=True)
    _results(pen, _measure(pen, _diameters(pixels, rng, mask), ["square"] * 2, "dashed"), right=True)
    return pen.finish(GREEN)


def grey_dotted_ellipse(pixels, rng, mask):
    """A smooth, light grey ellipse of dots passes through four x marks."""
    pen, ends = _Pen(pixels, rng, smooth=True), _diameters(pixels, rng, mask)
    halves = (ends[:, 1] - ends[:, 0]) / 2
    for point in _circle(max(12, round(np.linalg.norm(halves, axis=1).sum() / 2.5))) @ halves + ends[0].mean(axis=0):
        pen.dot(point)
    _measure(pen, ends, "xx", numbers=False)
    return pen.finish(GREY)


def cyan_solid_circles(pixels, rng, mask):
    """Smooth cyan circles with a dark outline are joined by one or two solid lines."""
    pen = _Pen(pixels, rng, smooth=True)
    _measure(pen, _diameters(pixels, rng, mask), ["circle"] * rng.integers(1, 3), "solid")
    return pen.finish(CYAN, shadow=True)


def white_arrow_pictogram(pixels, rng, mask):
    """A smooth white arrow points at the lesion, and a pictogram shows where the probe lies."""
    pen, ends = _Pen(pixels, rng, smooth=True), _diameters(pixels, rng, mask)
    tip = max(ends[0], key=lambda end: min(end[0], pen.width - end[0]))
    back = np.array([0.85 if tip[0] > ends[0, :, 0].mean() else -0.85, 0.5 * rng.choice([-1, 1])])
    side = np.array([-back[1], back[0]])
    pen.line([tip + 3 * back, tip + rng.uniform(35, 55) * back], 2)
    pen.line([tip + 14 * back + 6 * side, tip + 3 * back, tip + 14 * back - 6 * side], 2)
    pen.text((14, pen.height - 28), f"LEFT {rng.integers(1, 13)} O'CLOCK ARAD")
    body = np.array([pen.width - 58, pen.height - 34])
    for flip in (-1, 1):
        pen.line(body + np.array([(8, -42), (12, -33), (42, -27), (48, -8)]) * (flip, 1))
        for radius in (19, 2):
            pen.line(body + np.array([22 * flip, 0]) + _circle(25) * radius)
    pen.line(body + np.array([(22, -12), (38, -5)]) + rng.uniform(-5, 5, 2), 4)
    return pen.finish(WHITE)


def _pad(pixels, margins, colour):
    """Paste the scan inside left, top, right and bottom margins."""
    left, top, right, bottom = (int(margin) for margin in margins)
    screen = Image.new("RGB", (left + pixels.shape[1] + right, top + pixels.shape[0] + bottom), colour)
    screen.paste(_image(pixels), (left, top))
    return screen


def _console(pixels, rng, background=BLACK, banner=(38, 42, 50), ink=GREY, thumbnails=False):
    """The scan lies among a banner, settings, a grey bar, a depth ruler and perhaps thumbnails."""
    height, width = pixels.shape[:2]
    left, top, right, bottom = (int(n) for n in rng.integers((110, 70, 150, 40), (190, 110, 220, 70)))
    screen = _pad(pixels, (left, top, right, bottom + 90 * thumbnails), background)
    draw, size = ImageDraw.Draw(screen), int(rng.integers(12, 16))
    draw.rectangle((0, 0, screen.width, 48), fill=banner)
    _text(draw, (12, 6), "HOSPITAL NAME      PATIENT NAME\nID 000000      DD/MM/YYYY", size, WHITE)
    _text(draw, (screen.width - 12, 6), "L12-5  Breast\nMI 0.8  TIs 0.2", size, WHITE, "ra")
    _text(draw, (rng.choice([8, left + width + 60]), top + 10), "\n".join(SETTINGS), size, ink)
    screen.paste(Image.linear_gradient("L").rotate(180).resize((12, height // 2)), (left - 30, top + height // 4))
    draw.ellipse((left + 4, top - 16, left + 15, top - 5), fill=CYAN)
    x = left + width + int(rng.integers(2, 14))
    for tick, y in enumerate(np.linspace(top, top + height - 1, 21)):
        draw.line((x, y, x + (4 if tick % 5 else 10), y), fill=ink)
        if tick % 5 == 0:
            _text(draw, (x + 15, y), str(tick // 5), size, ink, "lm")
    if thumbnails:
        for x in range(12, 12 + 104 * int(rng.integers(3, 6)), 104):
            screen.paste(_image(pixels).resize((96, 72)), (x, screen.height - 84))
            draw.rectangle((x - 1, screen.height - 85, x + 96, screen.height - 12), outline=ink)
    return np.array(screen)


def white_document(pixels, rng):
    """The scan is a figure on a white page, with a heading and a caption."""
    left, top, right, bottom = rng.integers(60, 150, 4)
    page = _pad(pixels, (left, top, right, bottom), WHITE)
    draw = ImageDraw.Draw(page)
    _text(draw, (left, top - 42), "Ultrasound report: PATIENT NAME", 18, BLACK)
    _text(draw, (left, page.height - bottom + 12), "Figure 1. Breast, transverse view.", 14, BLACK)
    return np.array(page)


def _photo(pixels, rng, tilt, cast, glare, moire, noise, quality, bezel=True):
    """A phone photographs a monitor. Without the bezel, the scan fills the photograph."""
    screen = np.array(_pad(_console(pixels, rng), (30, 30, 30, 48), (34, 34, 38)) if bezel else _image(pixels))
    height, width = screen.shape[:2]
    corners = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32)
    inwards = (corners.mean(axis=0) - corners) * rng.uniform(0.2 * tilt, 2 * tilt, (4, 2))
    warp = cv2.getPerspectiveTransform(corners, np.float32(corners + (inwards if bezel else -inwards)))
    photo = cv2.warpPerspective(screen, warp, (width, height), borderValue=(128, 120, 108))
    photo = cv2.GaussianBlur(photo, (0, 0), rng.uniform(0.6, 1.3)).astype(np.float32)
    y, x = np.indices((height, width), np.float32)
    u, v = x / width - rng.uniform(0.2, 0.8), y / height - rng.uniform(0.1, 0.6)
    phase = rng.uniform(0.3, 0.9) * x + rng.uniform(-0.4, 0.4) * y + 60 * (u * u + u * v)
    photo = (14 + 235 * (photo / 255) ** rng.uniform(0.8, 1.1)) * cast * rng.uniform(0.97, 1.03, 3)
    photo *= 1 + moire * np.sin(phase[..., None] + (0, 0.9, 1.8))
    photo += glare * np.exp(-(u * u + 2 * v * v) / rng.uniform(0.02, 0.08))[..., None]
    photo += rng.normal(0, noise, photo.shape)
    return _jpeg(np.clip(photo, 0, 255).astype(np.uint8), quality)


_MEASURED = (yellow_dotted_box, white_shadowed_crosses, green_dashed_squares, grey_dotted_ellipse, cyan_solid_circles)
CALIPERS = {style.__name__: style for style in (*_MEASURED, white_arrow_pictogram)}
FRAMES = {
    "black_margins": lambda pixels, rng: np.array(_pad(pixels, rng.integers(60, (280, 170, 280, 220)), BLACK)),
    "black_console": _console,
    "grey_console_thumbnails": partial(_console, background=(44, 44, 44), banner=(72, 72, 72), thumbnails=True),
    "blue_console_jpeg": lambda pixels, rng: _jpeg(_console(pixels, rng, (10, 20, 48), (30, 65, 130), CYAN), 90),
    "white_document": white_document,
}
PHOTOS = {
    "steady_cool": partial(_photo, tilt=0.04, cast=(0.9, 0.98, 1.12), glare=15, moire=0.03, noise=3, quality=88),
    "oblique_glare": partial(_photo, tilt=0.13, cast=(1.08, 1, 0.86), glare=95, moire=0.05, noise=7, quality=72),
    "close_moire": partial(_photo, tilt=0.05, cast=(0.9, 1, 1), glare=25, moire=0.14, noise=5, quality=80, bezel=False),
}
