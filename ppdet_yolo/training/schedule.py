"""The learning rate as a function of how far a run has come, whether in epochs or in minutes."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ppdet_yolo.config.registry import built, register
from ppdet_yolo.config.schema import Amount, Fraction, Positive
from ppdet_yolo.errors import InputError

MAX_WARMUP_SHARE = 0.25


@register
@dataclass
class PiecewiseDecay:
    """After each milestone the rate is the base times its `gamma`, or its entry in `values`.

    A single `gamma` applies at the first milestone, and a further tenth at each later one.
    """

    gamma: float | Sequence[float] = (0.1, 0.01)
    milestones: Sequence[float] = (8, 11)
    values: Sequence[float] | None = None
    use_warmup: bool = True

    def __post_init__(self) -> None:
        count = len(self.milestones)
        gammas = (
            self.gamma
            if isinstance(self.gamma, Sequence)
            else [self.gamma / 10**i for i in range(count)]
        )
        self.factors = [1, *gammas]
        if len(self.values or self.factors) != count + 1 or sorted(self.milestones) != list(
            self.milestones
        ):
            raise ValueError("milestones must rise, with one gamma each, or one more of values")

    def rate(self, base: float, epoch: float, warmup_epochs: float) -> float:
        stage = bisect.bisect_right(self.milestones, epoch + 1e-9)
        return self.values[stage] if self.values else base * self.factors[stage]


@register
@dataclass
class CosineDecay:
    """Half a cosine from the end of the warm-up to `max_epochs`, less a plateau."""

    max_epochs: Amount = 1000
    use_warmup: bool = True
    min_lr_ratio: Fraction = 0.0
    last_plateau_epochs: Amount = 0

    def rate(self, base: float, epoch: float, warmup_epochs: float) -> float:
        length = max(self.max_epochs - self.last_plateau_epochs - warmup_epochs, 1e-9)
        height = (1 + math.cos(math.pi * min(1, max(0, epoch - warmup_epochs) / length))) / 2
        return base * (self.min_lr_ratio + (1 - self.min_lr_ratio) * height)


@register
@dataclass
class LinearWarmup:
    """It lasts `epochs` if given, else `steps`, and never more than a quarter of the run."""

    steps: Amount = 500
    start_factor: Fraction = 1 / 3
    epochs: Amount | None = None


@register
@dataclass
class LearningRate:
    """With `reference_batch_size`, the rate grows with the batch, and the warm-up's steps shrink."""

    __inject__ = ("schedulers",)

    base_lr: Amount = 0.01
    schedulers: Any = ("PiecewiseDecay", "LinearWarmup")
    reference_batch_size: Positive | None = None

    def __post_init__(self) -> None:
        parts = [built(part) for part in self.schedulers or ()]
        decays = [part for part in parts if not isinstance(part, LinearWarmup)]
        warmups = [part for part in parts if isinstance(part, LinearWarmup)]
        if len(decays) > 1 or len(warmups) > 1 or not all(hasattr(d, "rate") for d in decays):
            raise InputError(
                "LearningRate.schedulers takes one decay and one LinearWarmup at most."
            )
        self.decay = decays[0] if decays else PiecewiseDecay((), ())
        self.warmup = warmups[0] if warmups and self.decay.use_warmup else LinearWarmup(0)

    def scale(self, batch_size: int) -> float:
        return batch_size / (self.reference_batch_size or batch_size)

    def __call__(self, step: int, done: float, epochs: int, batch_size: int) -> float:
        """The rate after `step` updates, which were the share `done` of a run of `epochs`."""
        scale, warmup = self.scale(batch_size), self.warmup
        if warmup.epochs is not None:
            share = warmup.epochs / epochs
        else:
            share = warmup.steps / scale * (done / step if step and done else 1)
        share = min(share, MAX_WARMUP_SHARE)
        rate = scale * self.decay.rate(self.base_lr, done * epochs, share * epochs)
        risen = min(1, done / share) if share else 1
        return rate * (warmup.start_factor + (1 - warmup.start_factor) * risen)
