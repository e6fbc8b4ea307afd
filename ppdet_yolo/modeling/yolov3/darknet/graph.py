"""The network that a Darknet cfg describes, up to the convolution before each [yolo] layer."""

from typing import Any

import paddle.nn.functional as F
from paddle import Tensor, nn

from ppdet_yolo.config.registry import register
from ppdet_yolo.modeling import layers
from ppdet_yolo.modeling.layers import ConvNormAct, NormSpec, ShapeSpec
from ppdet_yolo.weights.download import is_darknet


@register
class DarknetGraph(nn.Layer):
    """`nodes` come from `cfg.parse`. Each names its `inputs`, where -1 is the image.

    `outputs` are the nodes that feed the head, coarsest first.
    """

    role = "backbone"
    __shared__ = ("norm_type", "freeze_norm")

    def __init__(
        self,
        nodes: list[dict[str, Any]],
        outputs: list[int],
        norm_type: str = "bn",
        freeze_norm: bool = False,
        freeze_at: int = -1,
        epsilon: float = 1e-5,
    ) -> None:
        super().__init__()
        self.nodes, self.outputs = nodes, outputs
        self.convs = nn.LayerDict()
        norm = NormSpec(norm_type, freeze_norm, epsilon=epsilon)
        for index, node in enumerate(nodes):
            if node["kind"] == "convolutional":
                shape = (node[key] for key in ("ch_in", "channels", "size", "stride", "groups"))
                conv = self.convs[str(index)] = ConvNormAct(
                    *shape, norm=norm if node["norm"] else None, act=node["act"], pad=node["pad"]
                )
                if index <= freeze_at:
                    layers.freeze(conv)
        self.out_shape = [
            ShapeSpec(nodes[i]["channels"], nodes[i]["total_stride"]) for i in outputs
        ]
        self.last_use = {source: i for i, node in enumerate(nodes) for source in node["inputs"]}

    @staticmethod
    def is_implied(cfg: dict[str, Any]) -> bool:
        """It takes the backbone's place once the cfg is read."""
        return bool(cfg.get("darknet_cfg")) or is_darknet(cfg.get("pretrain_weights"))

    def _compute(self, index: int, node: dict[str, Any], maps: list[Tensor]) -> Tensor:
        x = maps[0]
        match node["kind"]:
            case "convolutional":
                return self.convs[str(index)](x)
            case "shortcut":
                return layers.ACTIVATIONS[node["act"]](sum(maps[1:], x))
            case "route":
                if node["groups"] > 1:
                    maps = [layers.channel_group(m, node["groups"], node["group_id"]) for m in maps]
                return layers.concat(maps) if len(maps) > 1 else maps[0]
            case "maxpool":
                before = node["pad"] // 2
                return layers.max_pool(
                    x, node["size"], node["stride"], (before, node["pad"] - before)
                )
            case "upsample":
                return layers.upsample(x, node["stride"])
            case _:
                return F.dropout(x, node["probability"]) if self.training else x

    def forward(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        maps = {-1: layers.enter(inputs["image"])}
        for index, node in enumerate(self.nodes):
            if node["inputs"]:
                maps[index] = self._compute(index, node, [maps[i] for i in node["inputs"]])
            for source in node["inputs"]:
                if self.last_use[source] == index and source not in self.outputs:
                    maps.pop(source, None)
        return [layers.leave(maps[index]) for index in self.outputs]
