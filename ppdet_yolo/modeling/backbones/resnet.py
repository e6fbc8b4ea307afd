"""ResNet (He et al., 2016) with its variants b, c and d (He et al., 2019)."""

from collections.abc import Sequence
from typing import Literal

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from ppdet_yolo.config.registry import register
from ppdet_yolo.modeling import layers
from ppdet_yolo.modeling.blocks import MakeConv, conv_maker, named
from ppdet_yolo.modeling.layers import Conv, NormSpec, ShapeSpec
from ppdet_yolo.modeling.parts import Backbone
from ppdet_yolo.weights.timm import is_timm

_BLOCKS_PER_STAGE = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


class _Pool(nn.Layer):
    def __init__(self, averages: bool) -> None:
        super().__init__()
        self.averages = averages

    def forward(self, x: Tensor) -> Tensor:
        return layers.avg_pool(x) if self.averages else layers.max_pool(x, 3, 2)


class _Deformable(nn.Layer):
    """A 3x3 convolution whose taps move (Zhu et al., 2019), by Paddle's own op, then norm and ReLU."""

    def __init__(self, channels: int, stride: int, norm: NormSpec) -> None:
        super().__init__()
        self.conv_offset = Conv(channels, 27, 3, stride)
        self.conv_offset.weight.set_value(paddle.zeros_like(self.conv_offset.weight))
        self.conv = paddle.vision.ops.DeformConv2D(
            channels, channels, 3, stride, 1, bias_attr=False
        )
        self.norm = norm.build(channels)

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        offsets, masks = paddle.split(layers.leave(self.conv_offset(x)), [18, 9], 1)
        y = layers.enter(self.norm(self.conv(layers.leave(x), offsets, F.sigmoid(masks))))
        return F.relu(y if shortcut is None else y + shortcut)


class _Block(nn.Layer):
    def __init__(self, convs: dict[str, nn.Layer], **bypass: nn.Layer | None) -> None:
        super().__init__()
        self.convs = [self.add_sublayer(name, conv) for name, conv in convs.items()]
        self.bypass = [
            self.add_sublayer(name, layer) for name, layer in bypass.items() if layer is not None
        ]

    def forward(self, x: Tensor) -> Tensor:
        shortcut = self.bypass[0](x) if self.bypass else x
        for conv in self.convs[:-1]:
            x = conv(x)
        return self.convs[-1](x, shortcut=shortcut)


@register
class ResNet(Backbone):
    """`layout` says whose weights fit. It is timm's if the `pretrain_weights` are."""

    __shared__ = ("norm_type", "freeze_norm", "pretrain_weights")

    def __init__(
        self,
        depth: Literal[18, 34, 50, 101, 152] = 50,
        variant: Literal["b", "c", "d"] = "b",
        norm_type: str = "bn",
        norm_decay: float = 0.0,
        freeze_norm: bool = True,
        freeze_at: int = 0,
        return_idx: Sequence[int] = (0, 1, 2, 3),
        lr_mult_list: Sequence[float] = (1, 1, 1, 1),
        dcn_v2_stages: Sequence[int] = (-1,),
        num_stages: Literal[1, 2, 3, 4] = 4,
        layout: Literal["paddledetection", "timm"] | None = None,
        pretrain_weights: str | None = None,
    ) -> None:
        super().__init__()
        self.is_timm = layout == "timm" or (layout is None and is_timm(pretrain_weights or ""))
        self.variant, self.norm_spec = variant, NormSpec(norm_type, freeze_norm, norm_decay)
        conv = conv_maker(self.norm_spec, "relu", "batch_norm" if self.is_timm else "norm")
        if variant != "b":
            self.conv1 = named(
                conv1_1=conv(3, 32, 3, 2), conv1_2=conv(32, 32, 3), conv1_3=conv(32, 64, 3)
            )
        else:
            self.conv1 = conv(3, 64, 7, 2) if self.is_timm else named(conv1=conv(3, 64, 7, 2))
        channels, stages, shapes = 64, [], []
        for index, count in enumerate(_BLOCKS_PER_STAGE[depth][:num_stages]):
            width, blocks = 64 << index, {}
            ch_out = 4 * width if depth >= 50 else width
            for i in range(count):
                letter = f"b{i}" if i and count > 10 else chr(ord("a") + i)
                shape = channels, width, ch_out, 2 if index and not i else 1
                block = self._block(*shape, conv, is_first=not i, deforms=index in dcn_v2_stages)
                blocks[str(i) if self.is_timm else f"res{index + 2}{letter}"], channels = (
                    block,
                    ch_out,
                )
            name = f"layer{index + 1}" if self.is_timm else f"res{index + 2}"
            stages.append([self.add_sublayer(name, named(**blocks))])
            shapes.append(ShapeSpec(channels, 4 << index))
        stages[0][:0] = self.conv1, _Pool(averages=False)
        self.arrange(stages, shapes, return_idx, freeze_at, lr_mult_list[:num_stages])

    def _block(
        self,
        ch_in: int,
        width: int,
        ch_out: int,
        stride: int,
        conv: MakeConv,
        is_first: bool,
        deforms: bool,
    ) -> _Block:
        if ch_out == width:
            plan = [(ch_in, width, 3, stride), (width, width, 3, 1)]
        else:
            plan = [(ch_in, width, 1, 1), (width, width, 3, stride), (width, ch_out, 1, 1)]
        names = (
            ("conv1", "conv2", "conv3") if self.is_timm else ("branch2a", "branch2b", "branch2c")
        )
        convs = {
            names[i]: _Deformable(width, shape[3], self.norm_spec)
            if deforms and i == 1
            else conv(*shape)
            for i, shape in enumerate(plan)
        }
        if self.variant == "d" and stride == 2:
            bypass = named(pool=_Pool(averages=True), conv=conv(ch_in, ch_out, act="linear"))
        elif ch_in != ch_out or (is_first and not self.is_timm):
            bypass = conv(ch_in, ch_out, 1, stride, act="linear")
        else:
            bypass = None
        return _Block(convs, **{"downsample" if self.is_timm else "short": bypass})
