"""MobileNetV3 (Howard et al., 2019), without the last widening that only a classifier needs."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

from paddle import Tensor, nn

from ppdet_yolo.config.registry import register
from ppdet_yolo.modeling.blocks import MakeConv, bottleneck_excite, conv_maker, divisible
from ppdet_yolo.modeling.layers import NormSpec, ShapeSpec, set_conv_decay
from ppdet_yolo.modeling.parts import Backbone

# Groups of blocks: (kernel, stride, activation, [(expanded, squeezed, output channels), ...]).
_PLANS = {
    "small": [
        (3, 2, "relu", [(16, 8, 16)]),
        (3, 2, "relu", [(72, 0, 24), (88, 0, 24)]),
        (5, 2, "hardswish", [(96, 24, 40), (240, 64, 40), (240, 64, 40)]),
        (5, 1, "hardswish", [(120, 32, 48), (144, 40, 48)]),
        (5, 2, "hardswish", [(288, 72, 96), (576, 144, 96), (576, 144, 96)]),
    ],
    "large": [
        (3, 1, "relu", [(16, 0, 16)]),
        (3, 2, "relu", [(64, 0, 24), (72, 0, 24)]),
        (5, 2, "relu", [(72, 24, 40), (120, 32, 40), (120, 32, 40)]),
        (3, 2, "hardswish", [(240, 0, 80), (200, 0, 80), (184, 0, 80), (184, 0, 80)]),
        (3, 1, "hardswish", [(480, 120, 112), (672, 168, 112)]),
        (5, 2, "hardswish", [(672, 168, 160), (960, 240, 160), (960, 240, 160)]),
    ],
}
_NAMES = ("expand_conv", "bottleneck_conv", "mid_se", "linear_conv")
_TIMM_NAMES = ("expand", "depthwise", "se", "project")


class _InvertedResidual(nn.Layer):
    """The named layers in a row. The last adds the block's input where the shapes allow."""

    def __init__(self, adds_input: bool, **parts: nn.Layer | None) -> None:
        super().__init__()
        self.adds_input = adds_input
        self.parts = [
            self.add_sublayer(name, part) for name, part in parts.items() if part is not None
        ]

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for part in self.parts[:-1]:
            y = part(y)
        return self.parts[-1](y, x if self.adds_input else None)


def _block(
    ch_in: int, widths: Sequence[int], size: int, stride: int, conv: MakeConv, is_timm: bool
) -> nn.Layer:
    wide, squeezed, ch_out = widths
    names = _TIMM_NAMES if is_timm else _NAMES
    parts = [
        conv(ch_in, wide) if wide != ch_in or not is_timm else None,
        conv(wide, wide, size, stride, wide),
        None,
    ]
    if squeezed and is_timm:
        parts[2] = bottleneck_excite(wide, squeezed, names=("conv_reduce", "conv_expand"))
    elif squeezed:
        parts[2] = bottleneck_excite(wide, wide // 4, "hardsigmoid5")
    parts.append(conv(wide, ch_out, act="linear"))
    return _InvertedResidual(
        stride == 1 and ch_in == ch_out, **dict(zip(names, parts, strict=True))
    )


@register
class MobileNetV3(Backbone):
    """timm's network, whose stages 0 to 3 end at the strides 4 to 32.

    With `feature_maps` it is PaddleDetection's, which differs in detail and counts blocks from 2.
    """

    __ignored__ = ("extra_block_filters",)

    def __init__(
        self,
        model_name: Literal["small", "large"] = "large",
        freeze_at: int = -1,
        return_idx: Sequence[int] = (1, 2, 3),
        norm_type: str = "bn",
        norm_decay: float = 0.0,
        freeze_norm: bool = False,
        lr_mult_list: Sequence[float] | None = None,
        feature_maps: Sequence[int] | None = None,
        scale: float = 1.0,
        conv_decay: float | None = None,
        with_extra_blocks: Literal[False] = False,
    ) -> None:
        super().__init__()
        is_timm = feature_maps is None
        norm = NormSpec(norm_type, freeze_norm, norm_decay)
        conv = conv_maker(norm, "hardswish", "batch_norm" if is_timm else "bn")
        channels, total_stride = divisible(16 * scale), 2
        stem = self.add_sublayer("stem" if is_timm else "conv1", conv(3, channels, 3, 2))
        groups: list[list[tuple[nn.Layer, ShapeSpec]]] = []
        for size, stride, act, plan in _PLANS[model_name]:
            groups.append([])
            total_stride *= stride
            for wide, squeezed, ch_out in plan:
                widths = divisible(wide * scale), squeezed, divisible(ch_out * scale)
                own_stride = 1 if groups[-1] else stride
                block = _block(
                    channels, widths, size, own_stride, functools.partial(conv, act=act), is_timm
                )
                groups[-1].append((block, ShapeSpec(channels := widths[2], total_stride)))
        if feature_maps is None:
            self._by_stride(stem, groups, return_idx, freeze_at, lr_mult_list or ())
        else:
            self._by_block(
                stem,
                [pair for group in groups for pair in group],
                feature_maps,
                freeze_at,
                lr_mult_list or [1],
            )
        if conv_decay is not None or not is_timm:
            set_conv_decay(self, conv_decay or 0.0)

    def _by_stride(
        self,
        stem: nn.Layer,
        groups: list[Any],
        return_idx: Sequence[int],
        freeze_at: int,
        rates: Sequence[float],
    ) -> None:
        self.blocks = nn.LayerList(
            nn.Sequential(*(block for block, _ in group)) for group in groups
        )
        stages, shapes = {4: [stem]}, {}
        for layer, group in zip(self.blocks, groups, strict=True):
            shape = shapes[max(4, group[-1][1].stride)] = group[-1][1]
            stages.setdefault(max(4, shape.stride), []).append(layer)
        self.arrange(list(stages.values()), list(shapes.values()), return_idx, freeze_at, rates)

    def _by_block(
        self,
        stem: nn.Layer,
        blocks: list[Any],
        feature_maps: Sequence[int],
        freeze_at: int,
        rates: Sequence[float],
    ) -> None:
        stages = [[self.add_sublayer(f"conv{i}", block)] for i, (block, _) in enumerate(blocks, 2)]
        stages[0].insert(0, stem)
        by_block = [rates[min(i // 3, len(rates) - 1)] for i in range(len(blocks))]
        self.arrange(
            stages,
            [shape for _, shape in blocks],
            [n - 2 for n in feature_maps],
            freeze_at,
            by_block,
        )
