"""The necks of PP-YOLO (Long et al., 2020), its tiny form, and PP-YOLOv2 (Huang et al., 2021)."""

from collections.abc import Sequence
from typing import Literal

from paddle import Tensor, nn

from ppdet_yolo.config.registry import register
from ppdet_yolo.modeling import blocks
from ppdet_yolo.modeling.blocks import CoordConv, CrossStage, DropBlock, conv_maker, named
from ppdet_yolo.modeling.layers import NormSpec, enter, leave
from ppdet_yolo.modeling.parts import Connected, shapes
from ppdet_yolo.modeling.yolov3.neck import TopDown


@register
class PPYOLOFPN(TopDown):
    def __init__(
        self,
        in_channels: Sequence[int] = (512, 1024, 2048),
        coord_conv: bool = False,
        conv_block_num: Literal[0, 2] = 2,
        drop_block: bool = False,
        block_size: int = 3,
        keep_prob: float = 0.9,
        spp: bool = False,
        norm_type: str = "bn",
        freeze_norm: bool = False,
        in_strides: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        conv = conv_maker(NormSpec(norm_type, freeze_norm), "leaky", "batch_norm")

        def placed(ch_in: int, ch_out: int, size: int = 1) -> nn.Layer:
            return CoordConv(ch_in, ch_out, size, conv) if coord_conv else conv(ch_in, ch_out, size)

        self.yolo_block, self.yolo_transition = nn.LayerList(), nn.LayerList()
        widths = [64 << len(in_channels) >> level for level in range(len(in_channels))]
        for level, (channels, width) in enumerate(zip(in_channels[::-1], widths, strict=True)):
            if level:
                self.yolo_transition.append(conv(2 * width, 512 >> level))
                channels += 512 >> level
            drop = DropBlock(block_size, keep_prob) if drop_block else None
            pool = (
                blocks.spp(width if conv_block_num else channels, conv)
                if spp and not level
                else None
            )
            trunk = named(spp=pool, dropblock=drop, route=placed(channels, width))
            if conv_block_num:
                trunk = named(
                    conv0=placed(channels, width),
                    conv1=conv(width, 2 * width, 3),
                    early_drop=drop if level else None,
                    conv2=placed(2 * width, width),
                    spp=pool,
                    conv3=conv(width, 2 * width, 3),
                    late_drop=None if level else drop,
                    route=placed(2 * width, width),
                )
            self.yolo_block.append(named(conv_module=trunk, tip=placed(width, 2 * width, 3)))
        self.out_shape = shapes([2 * width for width in widths], in_strides and in_strides[::-1])


@register
class PPYOLOTinyFPN(TopDown):
    def __init__(
        self,
        in_channels: Sequence[int] = (80, 56, 34),
        detection_block_channels: Sequence[int] = (160, 128, 96),
        drop_block: bool = False,
        block_size: int = 3,
        keep_prob: float = 0.9,
        spp: bool = False,
        norm_type: str = "bn",
        freeze_norm: bool = False,
        in_strides: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        conv = conv_maker(NormSpec(norm_type, freeze_norm), "leaky", "batch_norm")
        widths = detection_block_channels[: len(in_channels)]
        self.spp = blocks.spp(in_channels[-1], conv) if spp else nn.Identity()
        self.drop = DropBlock(block_size, keep_prob if drop_block else 1)
        self.yolo_transition = nn.LayerList(conv(width, width) for width in widths[:-1])
        self.yolo_block = nn.LayerList()
        for level, (channels, width) in enumerate(zip(in_channels[::-1], widths, strict=True)):
            convs = {
                "0": conv(channels + widths[level - 1] if level else channels, width),
                "1": conv(width, width, 5, 1, width),
                "2": conv(width, width),
                "route": conv(width, width, 5, 1, width),
            }
            trunk = named(**{f"yolo_block.{level}.{name}": layer for name, layer in convs.items()})
            self.yolo_block.append(named(conv_module=trunk, tip=conv(width, width)))
        self.out_shape = shapes(widths, in_strides and in_strides[::-1])

    def prepared(self, x: Tensor, level: int) -> Tensor:
        return self.drop(x if level else self.spp(x))


@register
class PPYOLOPAN(Connected):
    """Takes maps from fine to coarse, and returns them from coarse to fine."""

    def __init__(
        self,
        in_channels: Sequence[int] = (512, 1024, 2048),
        act: str = "mish",
        conv_block_num: int = 3,
        drop_block: bool = False,
        block_size: int = 3,
        keep_prob: float = 0.9,
        spp: bool = False,
        norm_type: str = "bn",
        freeze_norm: bool = False,
        in_strides: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        conv = conv_maker(NormSpec(norm_type, freeze_norm), act, "batch_norm")

        def block(ch_in: int, ch_out: int, pools: bool = False) -> nn.Layer:
            width = ch_out // 2
            body: list[tuple[str, nn.Layer]] = [
                (f"{i}.{j}", conv(width, width, size))
                for i in range(conv_block_num)
                for j, size in enumerate((1, 3))
            ]
            if pools:
                body[3] = "spp", blocks.spp(width, conv)
            if drop_block:
                body.insert(4, ("dropblock", DropBlock(block_size, keep_prob)))
            return CrossStage(
                ch_in, ch_out, conv, body_first=True, conv_module=nn.Sequential(*body)
            )

        widths = [1024 >> level for level in range(len(in_channels))]
        self.fpn = nn.LayerList(
            block(channels + width if level else channels, width, spp and not level)
            for level, (channels, width) in enumerate(zip(in_channels[::-1], widths, strict=True))
        )
        self.fpn_transition = nn.LayerList(conv(width, width // 2) for width in widths[:-1])
        self.pan_transition = nn.LayerList(conv(width, width, 3, 2) for width in widths[1:])
        self.pan = nn.LayerList(block(width + width // 2, width) for width in widths[:-1])
        self.out_shape = shapes(widths, in_strides and in_strides[::-1])

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        paths = self.fpn, self.fpn_transition, self.pan, self.pan_transition
        return list(map(leave, blocks.path_aggregation(list(map(enter, maps[::-1])), *paths)))
