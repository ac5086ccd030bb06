"""UV textures: filtered sampling, and packing several into one atlas."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import NamedTuple

import cv2
import numpy as np

from sdpose.jit import jit

ATLAS_PADDING_PX = 16  # keeps neighboring images apart down to mipmap level 4


class Mipmaps(NamedTuple):
    """An image pyramid for compiled kernels. Each level halves the sides of the previous one."""

    texels: np.ndarray  # (N, 3) uint8: all levels, row by row
    levels: np.ndarray  # (L, 3): each level's first index in `texels`, width and height


@dataclass(frozen=True, eq=False)
class Texture:
    """An sRGB uint8 `image` `(H, W, 3)`, and each vertex's `uv` `(V, 2)` in [0, 1] from its bottom left corner."""

    uv: np.ndarray
    image: np.ndarray

    @classmethod
    def from_palette(cls, colors: np.ndarray) -> Texture:
        """Make a texture that maps each vertex to one texel of its color in `colors` `(V, 3)`, in [0, 1]."""
        palette, indices = np.unique((255 * colors).round().astype(np.uint8), axis=0, return_inverse=True)
        side = math.ceil(math.sqrt(len(palette)))
        uv = (np.column_stack([indices % side, indices // side]) + 0.5) / side
        return cls(uv, np.resize(palette, (side, side, 3))[::-1])

    @cached_property
    def mipmaps(self) -> Mipmaps:
        """The pyramid of the image, bottom row first."""
        images = [np.ascontiguousarray(self.image[::-1])]
        while images[-1].size > 3:
            height, width = images[-1].shape[:2]
            images.append(cv2.resize(images[-1], ((width + 1) // 2, (height + 1) // 2), interpolation=cv2.INTER_AREA))
        heights, widths = np.array([image.shape[:2] for image in images]).T
        levels = np.column_stack([np.cumsum(widths * heights) - widths * heights, widths, heights])
        return Mipmaps(np.concatenate([image.reshape(-1, 3) for image in images]), levels)

    def sample_colors(self, uv: np.ndarray, footprints_px: np.ndarray) -> np.ndarray:
        """Return the colors `(N, 3)` in [0, 1] at `uv` `(N, 2)`, averaged over `footprints_px` `(N,)` texels across."""
        return _sample_colors(self.mipmaps, np.ascontiguousarray(uv), footprints_px)

    def fill_unused_texels(self, faces: np.ndarray) -> Texture:
        """Return the texture with each texel that none of `faces` `(F, 3)` covers set to the nearest covered one.

        Scanners leave black between the UV charts, which minification would blend into the surface.
        """
        is_unused = np.ones(self.image.shape[:2], np.uint8)
        _clear_triangles(is_unused, ((self.uv * (1, -1) + (0, 1)) * is_unused.shape[::-1])[faces])
        _, labels = cv2.distanceTransformWithLabels(is_unused, cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL)
        texel_indices = np.flatnonzero(is_unused == 0).take(
            labels.astype(int) - 1
        )  # labels count the covered texels from 1
        return Texture(self.uv, self.image.reshape(-1, 3).take(texel_indices, 0))


def pack_textures(textures: Sequence[Texture]) -> Texture:
    """Arrange `textures` in a square grid as one atlas, whose `uv` concatenates theirs."""
    if len(textures) == 1:
        return textures[0]
    padding = ATLAS_PADDING_PX
    rows = list(batched(textures, math.ceil(math.sqrt(len(textures))), strict=False))
    row_heights = [max(texture.image.shape[0] + 2 * padding for texture in row) for row in rows]
    atlas_width = max(sum(texture.image.shape[1] + 2 * padding for texture in row) for row in rows)
    strips, positions, bottom = [], [], 0
    for row, row_height in zip(rows, row_heights, strict=True):
        tiles, left = [], 0
        for texture in row:
            height, width = texture.image.shape[:2]
            margins = (row_height - height - padding, padding), (padding, padding), (0, 0)
            tiles.append(np.pad(texture.image, margins, "edge"))
            positions.append(texture.uv * (width, height) + (left + padding, bottom + padding))
            left += width + 2 * padding
        strips.append(np.pad(np.hstack(tiles), ((0, 0), (0, atlas_width - left), (0, 0)), "edge"))
        bottom += row_height
    return Texture(np.vstack(positions) / (atlas_width, bottom), np.vstack(strips[::-1]))


@jit
def sample_trilinear(mipmaps: Mipmaps, u: float, v: float, footprint_px: float) -> tuple[float, float, float]:
    """Return the color in [0, 1] at (`u`, `v`), averaged over `footprint_px` texels across. Edges are clamped."""
    level = min(np.log2(max(footprint_px, 1.0)), len(mipmaps.levels) - 1)
    red = green = blue = 0.0
    for index in range(int(level), int(np.ceil(level)) + 1):
        start, width, height = mipmaps.levels[index, 0], mipmaps.levels[index, 1], mipmaps.levels[index, 2]
        x, y = min(max(u * width - 0.5, 0.0), width - 1), min(max(v * height - 0.5, 0.0), height - 1)
        level_weight = (1 - abs(level - index)) / 255
        for row, row_weight in ((int(y), 1 - (y - int(y))), (min(int(y) + 1, height - 1), y - int(y))):
            for column, column_weight in ((int(x), 1 - (x - int(x))), (min(int(x) + 1, width - 1), x - int(x))):
                texel, weight = np.uint64(start + row * width + column), level_weight * row_weight * column_weight
                red += weight * mipmaps.texels[texel, 0]
                green += weight * mipmaps.texels[texel, 1]
                blue += weight * mipmaps.texels[texel, 2]
    return red, green, blue


@jit
def _clear_triangles(mask: np.ndarray, triangles: np.ndarray) -> None:
    """Set to 0 the pixels of `mask` that `triangles` `(F, 3, 2)` touch, degenerate ones included."""
    height, width = mask.shape
    for triangle in triangles:
        ys = triangle[0, 1], triangle[1, 1], triangle[2, 1]
        for row in range(min(int(min(ys)), height - 1), min(int(max(ys)), height - 1) + 1):
            left, right = float(width), 0.0
            for k in range(3):  # each edge's part within the row extends the span
                x0, y0, x1, y1 = triangle[k - 1, 0], triangle[k - 1, 1], triangle[k, 0], triangle[k, 1]
                if min(y0, y1) <= row + 1 and max(y0, y1) >= row:
                    for y, end_x in ((row, x0), (row + 1, x1)):
                        x = end_x if y0 == y1 else x0 + (x1 - x0) * min(max((y - y0) / (y1 - y0), 0.0), 1.0)
                        left, right = min(left, x), max(right, x)
            for column in range(min(int(left), width - 1), min(int(right), width - 1) + 1):
                mask[row, column] = 0


@jit
def _sample_colors(mipmaps: Mipmaps, uv: np.ndarray, footprints_px: np.ndarray) -> np.ndarray:
    colors = np.empty((len(uv), 3))
    for i in range(len(uv)):
        colors[i, 0], colors[i, 1], colors[i, 2] = sample_trilinear(mipmaps, uv[i, 0], uv[i, 1], footprints_px[i])
    return colors
