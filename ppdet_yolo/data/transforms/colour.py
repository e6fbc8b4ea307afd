from dataclasses import dataclass

import numpy as np

from ppdet_yolo.config.registry import register
from ppdet_yolo.config.schema import Fraction
from ppdet_yolo.data.transforms.canvas import Canvas, canvas_of
from ppdet_yolo.data.transforms.op import Op, Rng, Sample

# NTSC's YIQ colour space, where hue is an angle in the I-Q plane.
_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_FROM_YIQ = np.array([[1.0, 0.956, 0.621], [1.0, -0.272, -0.647], [1.0, -1.107, 1.705]])
_Range = tuple[float, float, float]


def distorted(canvas: Canvas, kind: str, amount: float) -> Canvas:
    if kind == "brightness":
        return canvas.recoloured(np.eye(3), amount)
    if kind == "contrast":
        return canvas.recoloured(amount * np.eye(3))
    if kind == "saturation":
        return canvas.recoloured(amount * np.eye(3) + (1 - amount) * _TO_YIQ[0])
    cos, sin = np.cos(amount * np.pi), np.sin(amount * np.pi)
    return canvas.recoloured(_FROM_YIQ @ [[1, 0, 0], [0, cos, -sin], [0, sin, cos]] @ _TO_YIQ)


@register
@dataclass
class RandomDistort(Op):
    """Each setting is (low, high, the chance of being skipped). Hue counts half turns, and
    brightness is added, as in PaddleDetection up to 2.6. `prob` is the chance of any change at all.
    """

    hue: _Range = (-18, 18, 0.5)
    saturation: _Range = (0.5, 1.5, 0.5)
    contrast: _Range = (0.5, 1.5, 0.5)
    brightness: _Range = (0.5, 1.5, 0.5)
    random_apply: bool = True
    count: int = 4
    random_channel: bool = False
    prob: Fraction = 1.0

    def apply(self, sample: Sample, rng: Rng) -> Sample:
        if self.prob < 1 and rng.random() >= self.prob:
            return sample
        kinds = ["brightness", "contrast", "saturation", "hue"]
        if self.random_apply:
            rng.shuffle(kinds)
            del kinds[self.count :]
        elif rng.random() < 0.5:
            kinds.append(kinds.pop(1))
        canvas = canvas_of(sample["image"])
        for kind in kinds:
            low, high, skip = getattr(self, kind)
            if rng.random() >= skip:
                canvas = distorted(canvas, kind, rng.uniform(low, high))
        if self.random_channel and not self.random_apply and rng.random() < 0.5:
            canvas = canvas.recoloured(rng.permutation(np.eye(3)))
        sample["image"] = canvas
        return sample
