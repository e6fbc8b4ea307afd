import itertools
from collections.abc import Sequence

from paddle import Tensor, nn

from ppdet_yolo.config.registry import register
from ppdet_yolo.modeling import blocks
from ppdet_yolo.modeling.blocks import CrossStage, DropBlock, RepBlock, conv_maker, named, scaled
from ppdet_yolo.modeling.layers import NormSpec, enter, leave
from ppdet_yolo.modeling.parts import Connected, shapes


@register
class CustomCSPPAN(Connected):
    """Takes maps from fine to coarse, and returns them from coarse to fine."""

    __shared__ = ("width_mult", "depth_mult", "norm_type", "freeze_norm")
    __ignored__ = ("data_format", "trt", "eval_size")

    def __init__(
        self,
        in_channels: Sequence[int] = (256, 512, 1024),
        out_channels: Sequence[int] = (1024, 512, 256),
        act: str = "leaky",
        stage_num: int = 1,
        block_num: int = 3,
        width_mult: float = 1.0,
        depth_mult: float = 1.0,
        use_alpha: bool = False,
        drop_block: bool = False,
        block_size: int = 3,
        keep_prob: float = 0.9,
        spp: bool = False,
        norm_type: str = "bn",
        freeze_norm: bool = False,
        in_strides: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        conv, count = (
            conv_maker(NormSpec(norm_type, freeze_norm), act),
            scaled(block_num, depth_mult),
        )

        def body(width: int, pools: bool) -> nn.Layer:
            row: list[tuple[str, nn.Layer]] = [
                (str(i), RepBlock(width, conv, use_alpha, False)) for i in range(count)
            ]
            if pools:
                row.insert((count + 1) // 2, ("spp", blocks.spp(width, conv)))
            return nn.Sequential(*row)

        def stage(ch_in: int, ch_out: int, pools: bool = False) -> nn.Layer:
            parts = {
                str(i): CrossStage(
                    ch_out if i else ch_in, ch_out, conv, convs=body(ch_out // 2, pools)
                )
                for i in range(stage_num)
            }
            return named(**parts, drop=DropBlock(block_size, keep_prob) if drop_block else None)

        widths = [scaled(width, width_mult) for width in out_channels[: len(in_channels)]]
        self.fpn_stages = nn.LayerList(
            stage(channels + widths[i - 1] // 2 if i else channels, widths[i], spp and not i)
            for i, channels in enumerate(in_channels[::-1])
        )
        self.fpn_routes = nn.LayerList(conv(width, width // 2) for width in widths[:-1])
        self.pan_stages = nn.LayerList(
            stage(own + finer, own) for own, finer in itertools.pairwise(widths)
        )
        self.pan_routes = nn.LayerList(conv(width, width, 3, 2) for width in widths[1:])
        self.out_shape = shapes(widths, in_strides and in_strides[::-1])

    def forward(self, maps: list[Tensor], for_mot: bool = False) -> list[Tensor]:
        """PaddleDetection's architecture passes the flag."""
        paths = self.fpn_stages, self.fpn_routes, self.pan_stages, self.pan_routes
        return list(map(leave, blocks.path_aggregation(list(map(enter, maps[::-1])), *paths)))
