"""An image whose padding and colour changes are noted, and carried out once at the final size.

Expanding and distorting a whole photo in float32 is most of a stock reader's time, and the crop then
throws most of it away. The colour ops are affine and resizing is linear, so their order is free.
"""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np


@dataclass(frozen=True)
class Canvas:
    """`pixels` [h, w, 3] at (left, top) on a field of `fill`. `colour` [3, 4] applies to the pixels."""

    pixels: np.ndarray
    height: int
    width: int
    left: int = 0
    top: int = 0
    colour: np.ndarray | None = None
    fill: np.ndarray = field(default_factory=lambda: np.zeros(3))

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, 3

    @property
    def padded(self) -> bool:
        return self.pixels.shape != self.shape

    def recoloured(self, matrix: np.ndarray, offset: np.ndarray | float = 0.0) -> "Canvas":
        """rgb -> matrix @ rgb + offset"""
        colour = matrix @ (np.eye(3, 4) if self.colour is None else self.colour)
        colour[:, 3] += offset
        return replace(self, colour=colour, fill=matrix @ self.fill + offset)

    def placed(self, left: int, top: int, height: int, width: int, fill: np.ndarray) -> "Canvas":
        """This image on a larger field."""
        inner = canvas_of(self.render()) if self.padded else self
        return Canvas(inner.pixels, height, width, left, top, inner.colour, fill)

    def cropped(self, x1: int, y1: int, x2: int, y2: int) -> "Canvas":
        rows = slice(max(0, y1 - self.top), max(0, y2 - self.top))
        columns = slice(max(0, x1 - self.left), max(0, x2 - self.left))
        left, top = max(0, self.left - x1), max(0, self.top - y1)
        pixels = self.pixels[rows, columns]
        return replace(self, pixels=pixels, height=y2 - y1, width=x2 - x1, left=left, top=top)

    def mirrored(self) -> "Canvas":
        pixels = cv2.flip(self.pixels, 1) if self.pixels.size else self.pixels
        return replace(self, pixels=pixels, left=self.width - self.left - pixels.shape[1])

    def resized(
        self, height: int, width: int, interpolation: int
    ) -> tuple["Canvas", np.ndarray, np.ndarray]:
        """Also the (x, y) scale and shift that the pixels underwent, for boxes to follow."""
        size, origin = np.array([width, height]), np.array([self.left, self.top])
        scale, extent = size / (self.width, self.height), np.array(self.pixels.shape[1::-1])
        if not self.pixels.size:
            return replace(self, height=height, width=width, left=0, top=0), scale, np.zeros(2)
        # The picture lands on whole pixels, which shifts it by up to half of one.
        start = np.minimum(np.rint(origin * scale), size - 1).astype(int)
        span = np.maximum(np.rint((origin + extent) * scale).astype(int) - start, 1)
        pixels = cv2.resize(self.pixels, span.tolist(), interpolation=interpolation)
        left, top = start.tolist()
        canvas = Canvas(pixels, height, width, left, top, self.colour, self.fill)
        return canvas, span / extent, start - origin * span / extent

    def _picture(self) -> tuple[tuple[slice, slice], np.ndarray]:
        height, width, _ = self.pixels.shape
        pixels = self.pixels.astype(np.float32)
        if self.colour is not None and pixels.size:
            cv2.transform(pixels, self.colour, pixels)
        return (slice(self.top, self.top + height), slice(self.left, self.left + width)), pixels

    def render(self) -> np.ndarray:
        """[H, W, 3], in float32 unless nothing is left to do."""
        if self.colour is None and not self.padded:
            return self.pixels
        window, pixels = self._picture()
        if not self.padded:
            return pixels
        image = np.empty(self.shape, np.float32)
        image.reshape(self.height, -1)[:] = np.tile(self.fill, self.width)
        image[window] = pixels
        return image

    def render_planes(self, planes: np.ndarray) -> None:
        """Fill a float32 [3, H, W] array."""
        window, pixels = self._picture()
        for channel, plane in enumerate(planes):
            if self.padded:
                plane.fill(self.fill[channel])
            if pixels.size:
                cv2.extractChannel(pixels, channel, plane[window])


def canvas_of(image: "np.ndarray | Canvas") -> Canvas:
    if isinstance(image, Canvas):
        return image
    if image.ndim != 3 or image.shape[2] != 3:
        raise ValueError(f"the image must be [H, W, 3] at this op, not {list(image.shape)}")
    return Canvas(
        image if image.dtype == np.uint8 else image.astype(np.float32, copy=False), *image.shape[:2]
    )
