"""Makes a config describe the model of a Darknet cfg."""

import copy
import math
from pathlib import Path

from ppdet_yolo.config.parts import model_parts
from ppdet_yolo.config.registry import Config
from ppdet_yolo.config.schema import READERS, ops_in
from ppdet_yolo.errors import InputError
from ppdet_yolo.modeling.yolov3.darknet.cfg import DarknetCfg, parse
from ppdet_yolo.modeling.yolov3.darknet.files import network_beside
from ppdet_yolo.weights.download import is_darknet, local_path


def with_named_network(cfg: Config) -> Config:
    """A `darknet_cfg`, or Darknet `pretrain_weights`, decides the model."""
    if "nodes" in (cfg.get("DarknetGraph") or {}):
        return cfg
    if cfg.get("darknet_cfg"):
        return with_network(cfg, parse(Path(cfg["darknet_cfg"])))
    if is_darknet(cfg.get("pretrain_weights")):
        return with_network(cfg, network_beside(local_path(cfg["pretrain_weights"])))
    if model_parts(cfg)["backbone"].name == "DarknetGraph":
        raise InputError(
            "Name the Darknet model: -o pretrain_weights=MODEL.weights, or darknet_cfg=MODEL.cfg."
        )
    return cfg


def with_network(cfg: Config, network: DarknetCfg, its_anchors: bool = False) -> Config:
    """`cfg` with this network as its model. The config's own anchors stay, unless `its_anchors`."""
    cfg = copy.deepcopy(cfg)
    parts = model_parts(cfg)
    if "yolo_head" not in parts or "anchor_masks" not in (head := parts["yolo_head"]).arguments:
        raise InputError(
            "A Darknet model needs a config with YOLOv3's head, such as darknet_finetune."
        )
    parts[""].update(backbone="DarknetGraph", neck=None)
    graph = {"nodes": network.nodes, "outputs": [yolo["conv"] - 1 for yolo in network.yolos]}
    cfg["DarknetGraph"] = (cfg.get("DarknetGraph") or {}) | graph
    anchors = sorted(
        {tuple(pair) for yolo in network.yolos for pair in yolo["anchors"]}, key=math.prod
    )
    head.update(
        anchor_masks=[[anchors.index(tuple(p)) for p in y["anchors"]] for y in network.yolos]
    )
    if its_anchors or "anchors" not in head.stated:
        head.update(anchors=[list(pair) for pair in anchors])
    parts["loss"].update(downsample=None, scale_x_y=[yolo["scale_x_y"] for yolo in network.yolos])
    if network.diou_power is not None and "diou_power" not in parts["nms"].stated:
        parts["nms"].update(diou_power=network.diou_power)
    cfg["darknet_cfg"] = cfg.get("darknet_cfg") or network.name
    cfg["image_size"] = cfg.get("image_size") or network.size
    for reader in filter(cfg.get, READERS):
        _feed_as_darknet_does(cfg[reader], network)
    return cfg


def _feed_as_darknet_does(reader: Config, network: DarknetCfg) -> None:
    for name, arguments in ops_in(reader):
        if name == "NormalizeImage":
            arguments.update(is_scale=True, norm_type="none", mean=[0, 0, 0], std=[1, 1, 1])
        elif name == "RandomFlip" and not network.flips:
            arguments.setdefault("prob", 0)
        elif name == "Mosaic" and network.letter_box:
            arguments["keep_ratio"] = True
    if network.letter_box:
        ops = reader.get("sample_transforms") or []
        at = next((i for i, op in enumerate(ops) if op.keys() & {"Resize", "LetterBox"}), len(ops))
        ops[at : at + 1] = [{"LetterBox": {"target_size": network.size}}]
