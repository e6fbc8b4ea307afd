"""Settles what a config leaves to the data: the class count, input size, anchors and limits."""

import copy
import functools
import logging
import math

import numpy as np

from ppdet_yolo.config.parts import Part, model_parts, with_stated_input
from ppdet_yolo.config.registry import Config, lookup
from ppdet_yolo.config.schema import READERS, AutoSize, ops_in
from ppdet_yolo.data import anchors
from ppdet_yolo.data.dataset import Split
from ppdet_yolo.data.pipeline import input_facts
from ppdet_yolo.data.suiting import suited_to_images
from ppdet_yolo.errors import InputError, some_of

log = logging.getLogger(__name__)


def automatic_parts(cfg: Config) -> list[Part]:
    """Those with an argument that the data is to decide."""
    parts = model_parts(cfg).values()
    return [p for p in parts if hasattr(p.cls, "chosen") and "auto" in p.arguments.values()]


def network_box_sizes(cfg: Config, split: Split) -> np.ndarray:
    """Each box's width and height in the network's pixels."""
    facts, (sizes, _, frames) = input_facts(cfg), anchors.relative_sizes(split, cfg.get("tile", 0))
    target = np.array([facts["width"], facts["height"]])
    if facts["resize"] == "stretch":
        return sizes * target
    return sizes * (frames * (target / frames).min(1, keepdims=True))


def detection_limit(limit: int, split: Split) -> int:
    """`limit`, or where an image holds more objects than that, room for them and half as many again."""
    return (
        limit
        if limit < 0 or split.densest() <= limit
        else 100 * math.ceil(1.5 * split.densest() / 100)
    )


def _check_class_count(cfg: Config, split: Split) -> None:
    ops = [op for reader in READERS for op in ops_in(cfg.get(reader) or {})]
    sections = [("", cfg), *((f"{k}.", v) for k, v in [*cfg.items(), *ops] if isinstance(v, dict))]
    for owner, section in sections:
        if section.get("num_classes") not in (None, len(split.class_names)):
            raise InputError(
                f"The config has {owner}num_classes: {section['num_classes']}, but the data has "
                f"{len(split.class_names)}: {some_of(split.class_names, 10)}. Correct it, or leave it out."
            )


def _choose_automatic(cfg: Config, train: Split) -> None:
    for part in automatic_parts(cfg):
        sizes = network_box_sizes(cfg, train)
        chosen = part.cls.chosen(
            part.arguments, functools.partial(anchors.cluster, sizes, seed=cfg["seed"])
        )
        part.update(**chosen)
        for key, value in chosen.items():
            log.info(f"{key.capitalize()}: {value}, clustered from the boxes")
            for name, arguments in ops_in(cfg.get("TrainReader") or {}):
                if key in getattr(lookup(name), "__from_head__", ()):
                    arguments.pop(key, None)


def _raise_limits(nms: Part, splits: list[Split]) -> None:
    for key in "keep_top_k", "nms_top_k":
        stated = nms.arguments.get(key, -1)
        if (limit := max(detection_limit(stated, split) for split in splits)) != stated:
            nms.update(**{key: limit})
            log.info(f"{key} is raised to {limit}, to cover the densest image")


def unfrozen(cfg: Config) -> Config:
    """For a model with random weights, of which nothing is worth keeping."""
    cfg = copy.deepcopy(cfg)
    ((cfg.get("OptimizerBuilder") or {}).get("lr_mult") or {}).pop("backbone", None)
    if (backbone := model_parts(cfg)["backbone"]).arguments.get("freeze_at", -1) >= 0:
        backbone.update(freeze_at=-1)
    return cfg


def _choose_size(cfg: Config, train: Split, core_minutes: float | None) -> None:
    options = AutoSize.of(cfg)
    size, reason = anchors.suitable_size(train, options, cfg["tile"]), "the boxes"
    if options.in_one_minute and core_minutes:
        # More time then goes half into pixels, and half into steps.
        affordable = max(options.in_one_minute * core_minutes**0.25, options.smallest)
        if (affordable := 32 * round(affordable / 32)) < size:
            size, reason = affordable, f"the time. With more, the boxes would get {size}"
    cfg["image_size"] = size
    log.info(f"Image size: {size}, chosen to suit {reason}")
    if options.grow_from and cfg.get("TrainReader"):
        cfg["TrainReader"].setdefault("grow_from", options.grow_from)


def resolved(
    cfg: Config, train: Split, val: Split | None = None, core_minutes: float | None = None
) -> Config:
    """`core_minutes` is a timed run's budget on the CPU."""
    from ppdet_yolo.modeling.yolov3.darknet.config import with_named_network

    cfg = suited_to_images(with_named_network(cfg), train)
    _check_class_count(cfg, train)
    cfg["num_classes"] = len(train.class_names)
    if cfg.get("image_size") == "auto":
        _choose_size(cfg, train, core_minutes)
    _choose_automatic(cfg, train)
    if not cfg.get("pretrain_weights") and unfrozen(cfg) != cfg:
        cfg = unfrozen(cfg)
        log.info("There are no pretrain_weights, so no stage is frozen or slowed")
    if nms := model_parts(cfg).get("nms"):
        _raise_limits(nms, [train, val or train])
    return with_stated_input(cfg)
