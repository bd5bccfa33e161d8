"""Slides made of known tiles."""

import numpy as np
import pyvips
from PIL import Image


def write_slide(path, grid, mpp=1.0, tile_microns=1024, crop=None, stated=True, **options):
    """A TIFF of rows of tile images, with None for glass. `crop` cuts it to a width and height in µm."""
    side = round(tile_microns / mpp)

    def cell(tile):
        if tile is None:
            return (pyvips.Image.black(side, side, bands=3) + 242).cast("uchar")
        return pyvips.Image.new_from_array(
            np.asarray(Image.fromarray(tile).resize((side, side), Image.Resampling.LANCZOS))
        )

    image = pyvips.Image.arrayjoin([cell(tile) for row in grid for tile in row], across=len(grid[0]))
    if crop:
        image = image.crop(0, 0, round(crop[0] / mpp), round(crop[1] / mpp))
    resolution = 1000 / mpp if stated else 72 / 25.4
    layout = {"tile": True, "pyramid": True, "compression": "deflate"} | options
    image.copy(interpretation="srgb", xres=resolution, yres=resolution).tiffsave(str(path), **layout)
    return path
