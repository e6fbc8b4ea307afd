"""From a file to pixels, and from pixels to the network's input."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from ppdet_yolo.config.registry import Config, register
from ppdet_yolo.config.schema import AboveZero, Positive, Whole
from ppdet_yolo.data import images, tiles
from ppdet_yolo.data.decoders import Decoded, ImageError, reduction
from ppdet_yolo.data.depth import PixelRange
from ppdet_yolo.data.transforms.canvas import canvas_of
from ppdet_yolo.data.transforms.op import BatchOp, Op, Rng, Sample, keep_visible, move_boxes


class ImageCache:
    """Keeps decoded images until it is full. Shuffled epochs would gain nothing from evicting."""

    def __init__(self, max_bytes: float) -> None:
        self.room, self.lock = max_bytes, threading.Lock()
        self.items: dict[Any, Decoded] = {}

    def decode(self, path: str, reduce_to: int | None, pixel_range: PixelRange = None) -> Decoded:
        if item := self.items.get((path, reduce_to)):
            return item
        pixels, _ = item = images.decode(path, reduce_to, pixel_range)
        with self.lock:
            if pixels.nbytes <= self.room and (path, reduce_to) not in self.items:
                pixels.flags.writeable = False
                self.items[path, reduce_to] = item
                self.room -= pixels.nbytes
        return item


@register
class Decode(Op):
    """Reads `im_file`, unless the sample has an `image` array.

    With `reduce_to`, a large photo is halved while both its sides stay at least that long. A JPEG
    then decodes several times faster. `pixel_range` becomes 0 to 255 in images of more than 8 bits.
    """

    __shared__ = ("pixel_range",)

    def __init__(self, reduce_to: Positive | None = None, pixel_range: PixelRange = None) -> None:
        self.reduce_to, self.pixel_range = reduce_to, pixel_range
        self.decode: Callable[..., Decoded] = images.decode  # a reader may put a cache here

    @staticmethod
    def for_size(arguments: Config, size: list[int]) -> Config:
        return {"reduce_to": max(size)} if arguments.get("reduce_to") else {}

    def _read(self, sample: Sample, reduce_to: int | None) -> tuple[np.ndarray, int, int]:
        """The pixels, and the width and height that they had before reducing."""
        if "image" in sample:
            height, width = sample["image"].shape[:2]
            return images.reduced(sample["image"], width, height, reduce_to), width, height
        path = sample.pop("im_file")
        pixels, header = self.decode(path, reduce_to, self.pixel_range)
        width, height = header.width, header.height
        if "remarks" in sample:
            sample["remarks"] += header.remarks
        if (size := sample.pop("checked_size", (width, height))) != (width, height):
            raise ImageError(
                path,
                f"was {size[0]}x{size[1]} when its labels were read, and is now {width}x{height}",
            )
        return pixels, width, height

    def _read_window(self, sample: Sample) -> tuple[np.ndarray, int, int]:
        """The whole image is reduced as far as a tile of it would be."""
        window, tile = sample.pop("window"), sample.pop("tile")
        factor = reduction(tile, tile, self.reduce_to)
        pixels, _, _ = self._read(sample, min(sample["checked_size"]) // factor)
        corner, side = window[:2] // factor, int(window[2] - window[0]) // factor
        move_boxes(sample, 1, -corner * factor)
        keep_visible(sample, side * factor)
        part = tiles.cut_out(pixels, np.append(corner, corner + side), tile // factor)
        return part, side * factor, side * factor

    def apply(self, sample: Sample, rng: Rng) -> Sample:
        pixels, width, height = (
            self._read_window(sample) if "window" in sample else self._read(sample, self.reduce_to)
        )
        scale = np.divide(pixels.shape[:2], (height, width))
        move_boxes(sample, scale[::-1], 0)
        sample["image"], (sample["h"], sample["w"]) = pixels, pixels.shape[:2]
        sample["im_shape"] = np.array(pixels.shape[:2], np.float32)
        sample["scale_factor"] = scale.astype(np.float32)
        return sample


@register
@dataclass
class NormalizeImage(Op):
    mean: Annotated[Sequence[float], Meta(min_length=3, max_length=3)] = (0.485, 0.456, 0.406)
    std: tuple[AboveZero, AboveZero, AboveZero] = (0.229, 0.224, 0.225)
    is_scale: bool = True
    norm_type: Literal["mean_std", "none"] = "mean_std"

    def facts(self) -> Config:
        mean, std = (self.mean, self.std) if self.norm_type == "mean_std" else ((0,) * 3, (1,) * 3)
        return {"scale": 1 / 255 if self.is_scale else 1, "mean": list(mean), "std": list(std)}

    def apply(self, sample: Sample, rng: Rng) -> Sample:
        scale, mean, std = self.facts().values()
        gain = np.diag(np.divide(scale, std))
        sample["image"] = canvas_of(sample["image"]).recoloured(gain, -np.divide(mean, std))
        return sample


@register
@dataclass
class Permute(BatchOp):
    """To float32 [3, H, W]. Images of one size become rows of one array, which stacks for free."""

    def apply_all(self, samples: list[Sample], rng: Rng) -> None:
        canvases = [canvas_of(sample["image"]) for sample in samples]
        shapes = [(3, canvas.height, canvas.width) for canvas in canvases]
        arrays: Any = (np.empty(shape, np.float32) for shape in shapes)
        if len(set(shapes)) == 1:
            arrays = np.empty((len(shapes), *shapes[0]), np.float32)
        for sample, canvas, planes in zip(samples, canvases, arrays, strict=True):
            canvas.render_planes(planes)
            sample["image"] = planes


@register
@dataclass
class PadBatch(BatchOp):
    """Pads [3, H, W] images with zeros to the largest, rounded up to `pad_to_stride`."""

    pad_to_stride: Whole = 0

    def apply_all(self, samples: list[Sample], rng: Rng) -> None:
        stride = max(1, self.pad_to_stride)
        size = -(-np.max([sample["image"].shape[1:] for sample in samples], 0) // stride) * stride
        for sample in samples:
            below, right = size - sample["image"].shape[1:]
            if below or right:
                sample["image"] = np.pad(sample["image"], [(0, 0), (0, below), (0, right)])
