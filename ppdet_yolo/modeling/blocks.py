"""Small groups of layers that several networks share."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, nn

from ppdet_yolo.modeling import layers
from ppdet_yolo.modeling.layers import Conv, ConvNormAct, NormSpec

MakeConv = Callable[..., ConvNormAct]  # takes ConvNormAct's shape, and has the rest settled


def conv_maker(
    norm: NormSpec, act: str, norm_name: str = "bn", conv_name: str = "conv"
) -> MakeConv:
    return functools.partial(ConvNormAct, norm=norm, act=act, names=(conv_name, norm_name))


def named(**parts: nn.Layer | None) -> nn.Sequential:
    """Layers in a row, under the names that PaddleDetection's checkpoints use."""
    return nn.Sequential(*((name, part) for name, part in parts.items() if part is not None))


def divisible(channels: float) -> int:
    """The nearest multiple of 8 that loses no more than a tenth."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 if nearest < 0.9 * channels else nearest


def scaled(count: int, factor: float) -> int:
    return max(1, round(count * factor))


class PoolPyramid(nn.Layer):
    """The input beside its maxima over 5, 9 and 13 cells, which three 5x5 pools in a row give."""

    def forward(self, x: Tensor) -> Tensor:
        maps = [x]
        for _ in range(3):
            maps.append(layers.max_pool(maps[-1], 5))
        return layers.concat(maps)


def spp(channels: int, conv: MakeConv) -> nn.Sequential:
    return named(pool=PoolPyramid(), conv=conv(4 * channels, channels))


class SqueezeExcite(nn.Layer):
    """Weighs each channel by what the named layers make of all channels' means."""

    def __init__(self, **excite: nn.Layer) -> None:
        super().__init__()
        self.excite = [self.add_sublayer(name, layer) for name, layer in excite.items()]

    def forward(self, x: Tensor) -> Tensor:
        gates = layers.spatial_mean(x)
        for layer in self.excite:
            gates = layer(gates)
        return layers.gated(x, gates)


def bottleneck_excite(
    channels: int,
    squeezed: int,
    act: str = "hardsigmoid",
    names: tuple[str, str] = ("conv1", "conv2"),
) -> SqueezeExcite:
    convs = Conv(channels, squeezed, act="relu"), Conv(squeezed, channels, act=act)
    return SqueezeExcite(**dict(zip(names, convs, strict=True)))


class GatedConv(SqueezeExcite):
    """A head's attention to channels, and a 1x1 convolution."""

    def __init__(self, channels: int, conv: MakeConv) -> None:
        super().__init__(fc=Conv(channels, channels, act="sigmoid"))
        self.fc.weight.set_value(paddle.randn(self.fc.weight.shape) * 0.001)
        self.conv = conv(channels, channels)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        return self.conv(super().forward(x), residual)


def depthwise_separable(
    ch_in: int, ch_out: int, size: int, stride: int, conv: MakeConv, excite: bool = False
) -> nn.Sequential:
    return named(
        dw_conv=conv(ch_in, ch_in, size, stride, ch_in),
        se=bottleneck_excite(ch_in, ch_in // 4) if excite else None,
        pw_conv=conv(ch_in, ch_out),
    )


class RepVgg(nn.Layer):
    """A 3x3 and a 1x1 branch (Ding et al., 2021), which are one convolution in inference."""

    def __init__(self, channels: int, conv: MakeConv, learns_share: bool) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv(channels, channels, 3, act="linear"), conv(channels, channels)
        one = nn.initializer.Constant(1.0)
        self.alpha = self.create_parameter([1], default_initializer=one) if learns_share else None

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if "conv2" not in self._sub_layers:
            return self.conv1(x, residual)
        return self.conv2(x, residual, shortcut=self.conv1(x), factor=self.alpha)

    def fold(self) -> None:
        if "conv2" in self._sub_layers:
            wide, narrow = self.conv1.conv, self._sub_layers.pop("conv2").conv
            share = 1 if self.alpha is None else self.alpha.numpy()
            centre = np.pad(narrow.weight.numpy(), [(0, 0), (0, 0), (1, 1), (1, 1)])
            wide.weight.set_value(wide.weight.numpy() + share * centre)
            wide.bias.set_value(wide.bias.numpy() + share * narrow.bias.numpy())
            wide.act = narrow.act


class RepBlock(nn.Layer):
    def __init__(self, channels: int, conv: MakeConv, learns_share: bool, adds_input: bool) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv(channels, channels, 3), RepVgg(channels, conv, learns_share)
        self.adds_input = adds_input

    def forward(self, x: Tensor) -> Tensor:
        return self.conv2(self.conv1(x), x if self.adds_input else None)


class CrossStage(nn.Layer):
    """Half of the channels go through `body`, and half around it (Wang et al., 2020)."""

    def __init__(
        self, ch_in: int, ch_out: int, conv: MakeConv, body_first: bool = False, **body: nn.Layer
    ) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv(ch_in, ch_out // 2), conv(ch_in, ch_out // 2)
        self.body = [self.add_sublayer(name, layer) for name, layer in body.items()]
        self.conv3, self.body_side = conv(ch_out // 2 * 2, ch_out), 0 if body_first else 1

    def forward(self, x: Tensor) -> Tensor:
        halves = [self.conv1(x), self.conv2(x)]
        halves[self.body_side] = self.body[0](halves[self.body_side])
        return self.conv3(layers.concat(halves))


class DropBlock(nn.Layer):
    """Drops squares of a map in training (Ghiasi et al., 2018)."""

    def __init__(self, size: int, keep_prob: float) -> None:
        super().__init__()
        self.size, self.keep_prob = size, keep_prob

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.keep_prob == 1:
            return x
        chance = (1 - self.keep_prob) / self.size**2
        for side in layers.map_size(x):
            chance *= side / max(1, side - self.size + 1)
        kept = 1 - layers.max_pool((paddle.rand(x.shape) < chance).astype("float32"), self.size)
        return x * (kept / kept.mean().clip(min=1e-6)).astype(x.dtype)


class CoordConv(nn.Layer):
    """A convolution that also sees each cell's place (Liu et al., 2018)."""

    def __init__(self, ch_in: int, ch_out: int, size: int, conv: MakeConv) -> None:
        super().__init__()
        self.conv = conv(ch_in + 2, ch_out, size)

    def forward(self, x: Tensor) -> Tensor:
        height, width = layers.map_size(x)
        # The released weights were trained on -1 to -0.5.
        axes = (np.linspace(-1, -0.5, side, dtype=np.float32) for side in (width, height))
        places = layers.enter(paddle.to_tensor(np.stack(np.meshgrid(*axes))[None]))
        places = places.astype(x.dtype).tile([paddle.shape(x)[0], 1, 1, 1])
        return self.conv(layers.concat([x, places]))


def path_aggregation(
    maps: list[Tensor], top_down: Any, ups: Any, bottom_up: Any, downs: Any
) -> list[Tensor]:
    """PAN (Liu et al., 2018) on maps from coarse to fine. Every list of layers is in that order."""
    levels: list[Tensor] = []
    for i, (x, block) in enumerate(zip(maps, top_down, strict=True)):
        levels.append(
            block(layers.concat([layers.upsample(ups[i - 1](levels[-1])), x]) if i else x)
        )
    for i in reversed(range(len(levels) - 1)):
        levels[i] = bottom_up[i](layers.concat([downs[i](levels[i + 1]), levels[i]]))
    return levels
