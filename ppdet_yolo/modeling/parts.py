"""What backbones, necks and heads have in common."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from paddle import Tensor, nn

from ppdet_yolo.errors import InputError
from ppdet_yolo.modeling.layers import ShapeSpec, enter, freeze, leave, set_rate


class Backbone(nn.Layer):
    """A stem and stages in a row. It takes the batch dict and returns maps from fine to coarse."""

    role = "backbone"
    __shared__: tuple[str, ...] = ("norm_type", "freeze_norm")
    __ignored__: tuple[str, ...] = ("data_format",)

    def arrange(
        self,
        stages: Sequence[Sequence[nn.Layer]],
        stage_shapes: Sequence[ShapeSpec],
        return_idx: Sequence[int],
        freeze_at: int,
        lr_mult_list: Sequence[float] = (),
    ) -> None:
        """Set each stage's layers, the stem being part of the first. Stages count from 0."""
        if not return_idx or not set(return_idx) <= set(range(len(stages))):
            raise InputError(
                f"Stages {return_idx} are asked for, but they are 0 to {len(stages) - 1}."
            )
        self.layers_by_stage, self.return_idx = stages, sorted(return_idx)
        self.out_shape = [stage_shapes[index] for index in self.return_idx]
        for stage in stages[: freeze_at + 1]:
            freeze(*stage)
        for stage, factor in zip(stages, lr_mult_list, strict=bool(lr_mult_list)):
            set_rate(factor, *stage)

    def forward(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        x, maps = enter(inputs["image"]), []
        for index, stage in enumerate(self.layers_by_stage[: self.return_idx[-1] + 1]):
            for layer in stage:
                x = layer(x)
            if index in self.return_idx:
                maps.append(leave(x))
        return maps


class Connected(nn.Layer):
    """A neck or a head, whose `in_channels` and `in_strides` follow from the part before it."""

    role = "neck"
    __shared__: tuple[str, ...] = ("norm_type", "freeze_norm")
    __ignored__: tuple[str, ...] = ("data_format",)

    @classmethod
    def from_config(cls, cfg: Any, input_shape: Sequence[ShapeSpec]) -> dict[str, Any]:
        strides = [getattr(shape, "stride", None) for shape in input_shape]
        return {
            "in_channels": [shape.channels for shape in input_shape],
            "in_strides": [round(stride) for stride in strides if stride] if all(strides) else None,
        }


def shapes(channels: Iterable[int], strides: Sequence[int] | None) -> list[ShapeSpec]:
    """A neck's `out_shape`. Strides are unknown behind a backbone that does not give them."""
    return [ShapeSpec(width, strides[i] if strides else None) for i, width in enumerate(channels)]


class ClassRows(NamedTuple):
    """An output layer's filters: for each of `groups`, `lead` rows and then one for each class."""

    groups: int = 1
    lead: int = 0
    start: int = 0  # rows before the first group


class Head(Connected):
    """The one source of a detector's strides, decoding, target settings and class-bound layers.

    A subclass sets `strides`, one for each map that it takes, and defines the first three methods.
    """

    role = "head"
    strides: Sequence[int]
    nms: Any = None  # used when the architecture has no `post_process`
    clip_bbox = True

    def outputs(self, maps: list[Tensor]) -> Any:
        raise NotImplementedError

    def losses(self, outputs: Any, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """The terms to log, with their total as `loss`."""
        raise NotImplementedError

    def decode(self, outputs: Any) -> tuple[Tensor, Tensor]:
        """Every box [B, N, 4] as xyxy in the input's pixels, and its scores [B, N, C]."""
        raise NotImplementedError

    def forward(self, maps: list[Tensor], batch: Any = None) -> Any:
        outputs = self.outputs(maps)
        return self.losses(outputs, batch or {}) if self.training else outputs

    def class_layers(self) -> dict[nn.Layer, ClassRows]:
        return {}

    def target_settings(self) -> dict[str, Any]:
        """For the reader's ops that list these arguments in `__from_head__`."""
        return {}

    def use_decoder(self, decoder: Any) -> None:
        """Take the settings of the config's `post_process.decode`."""
        raise InputError(
            f"{type(self).__name__} does not decode with {type(decoder).__name__}. Set post_process "
            "to null, or its `decode`."
        )
