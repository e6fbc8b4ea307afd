"""Every key that a config may hold outside the components' own sections, and its type."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ppdet_yolo.config import registry
from ppdet_yolo.config.registry import Config, check_arguments, check_type, split_spec
from ppdet_yolo.errors import InputError, did_you_mean

Positive = Annotated[int, Meta(gt=0)]
Whole = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0)]
AboveZero = Annotated[float, Meta(gt=0)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
TWO = Meta(min_length=2, max_length=2)  # msgspec crashes on a bounded int in a union with a tuple
_Side = Annotated[int, Meta(gt=0, le=8192, multiple_of=32)]
_Share = Annotated[float, Meta(gt=0, le=1)]
_Name = str | int
_Classes = Annotated[list[_Name], Meta(min_length=1)] | dict[_Name, _Name | None]
Tile = Annotated[int, Meta(ge=32, le=8192)] | Literal["auto", False]
ImageSize = _Side | Annotated[list[_Side], TWO]


class AutoSize(Struct, forbid_unknown_fields=True):
    object_pixels: Positive = 16
    smallest: Positive = 96
    largest: Positive = 608
    in_one_minute: Positive | None = None
    grow_from: _Share | None = None

    @classmethod
    def of(cls, cfg: Config) -> "AutoSize":
        return cls(**{key: value for key, value in (cfg.get("auto_size") or {}).items() if value})


_TOP_LEVEL: dict[str, tuple[Any, Any]] = {  # key: (type, default)
    "architecture": (str, "YOLOv3"),
    "pretrain_weights": (str | None, None),
    "filter_rms": (AboveZero | None, None),
    "darknet_cfg": (str | None, None),
    "weights": (str | None, None),
    "norm_type": (Literal["bn", "sync_bn"], "bn"),
    "freeze_norm": (bool | None, None),
    "num_classes": (Positive | None, None),
    "data": (str | Annotated[list[str], Meta(min_length=1)] | None, None),
    "classes": (_Classes | None, None),
    "image_dir": (str | None, None),
    "image_size": (ImageSize | Literal["auto"] | None, None),
    "auto_size": (AutoSize | None, None),
    "tile": (Tile | None, None),
    "pixel_range": (tuple[float, float] | Literal["image"] | None, None),
    "hold_out": (Annotated[float, Meta(ge=0, lt=1)], 0.15),
    "cache_mb": (Amount, 0),
    "metric": (Literal["COCO", "VOC"], "COCO"),
    "map_type": (Literal["11point", "integral"], "11point"),
    "coco_backend": (Literal["hotcoco", "pycocotools"], "hotcoco"),
    "epoch": (Positive | None, None),
    "minutes": (AboveZero | None, None),
    "patience": (Positive | None, None),
    "seed": (Annotated[int, Meta(ge=0, lt=2**32)], 0),
    "accumulate": (Positive, 1),
    "amp": (bool | Literal["cpu"], False),
    "use_ema": (bool, False),
    "ema_decay": (Annotated[float, Meta(ge=0, lt=1)], 0.9998),
    "ema_decay_type": (Literal["threshold", "exponential", "normal"], "threshold"),
    "cycle_epoch": (int | None, None),
    "use_gpu": (bool, True),
    "worker_num": (Whole, 2),
    "sync_timeout": (Positive, 1800),
    "save_dir": (str, "output"),
    "snapshot_epoch": (Positive, 1),
    "keep_snapshots": (Whole, 2),
    "log_iter": (Positive, 20),
    "use_vdl": (bool, False),
    "use_tensorboard": (bool, False),
    "custom_imports": (str | list[str] | None, None),
}
DEFAULTS = {key: default for key, (_, default) in _TOP_LEVEL.items() if default is not None}
MEANINGLESS = {
    *(
        "eval_size",
        "eval_height",
        "eval_width",
        "ema_black_list",
        "ema_filter_no_grad",
        "master_grad",
    ),
    *(
        "custom_black_list",
        "custom_white_list",
        "use_fused_allreduce_gradients",
        "use_shared_conv",
        "trt",
    ),
    *("use_xpu", "use_mlu", "use_npu", "print_flops", "print_params", "export", "plugin"),
    *(
        "TestDataset",
        "vdl_log_dir",
        "find_unused_parameters",
        "classwise",
        "filename",
        "data_format",
    ),
}
_ROLES = {role: role for role in ("architecture", "backbone", "neck", "head")} | {
    "yolo_head": "head"
}
READERS = ("TrainReader", "EvalReader", "TestReader")
_READER = {
    "sample_transforms": list[dict[str, Any]] | None,
    "batch_transforms": list[dict[str, Any]] | None,
    "batch_size": Positive,
    "shuffle": bool,
    "drop_last": bool,
    "balance_classes": bool,
    "mixup_epoch": float,
    "mosaic_epoch": float,
    "mixup_after": Whole,
    "grow_from": _Share,
    "grow_epoch": Amount,
    **dict.fromkeys(("inputs_def", "use_shared_memory", "collate_batch", "fuse_normalize"), Any),
}


def ops_in(reader: Config) -> Iterator[tuple[str, Config]]:
    """The name and arguments of each op of a reader's section, in order."""
    for stage in "sample_transforms", "batch_transforms":
        for item in reader.get(stage) or []:
            for name, arguments in item.items():
                item[name] = {} if arguments is None else arguments
                yield name, item[name]


def _check_reader(name: str, reader: Any) -> None:
    check_type(name, reader, dict[str, Any])
    for key, value in reader.items():
        if key not in _READER:
            raise InputError(f"{name} has no key '{key}'.{did_you_mean(key, _READER)}")
        if (name, key, value) != ("TrainReader", "batch_size", "auto"):
            check_type(f"{name}.{key}", value, _READER[key])
    for op, arguments in ops_in(reader):
        check_arguments(op, arguments)


def _refuse_other_models(cfg: Config) -> None:
    """Before their sections are taken for misspelt keys."""
    if not isinstance(name := cfg.get("architecture"), str):
        return
    section = cfg.get(name) if isinstance(cfg.get(name), dict) else {}
    for role, part in {"architecture": name, **(section or {})}.items():
        if isinstance(part, str) and role in _ROLES and not registry.find(part):
            classes = registry.registered().items()
            known = [key for key, cls in classes if getattr(cls, "role", "") == _ROLES[role]]
            raise InputError(
                f"The {_ROLES[role]} '{part}' is not one that ppdet_yolo has."
                f"{did_you_mean(part, known, 0.85)} Those that work are {', '.join(sorted(known))}. "
                "One of your own needs `custom_imports`."
            )


def validate(cfg: Config) -> None:
    check_type("The config", cfg, dict[str, Any])
    check_type("custom_imports", cfg.get("custom_imports"), _TOP_LEVEL["custom_imports"][0])
    registry.import_custom(cfg)
    _refuse_other_models(cfg)
    for key, value in cfg.items():
        if key in _TOP_LEVEL:
            check_type(key, value, _TOP_LEVEL[key][0])
        elif key in READERS:
            _check_reader(key, value)
        elif key in ("TrainDataset", "EvalDataset"):
            if value is not None:
                check_arguments(*split_spec(value, key))
        elif key in MEANINGLESS:
            continue
        elif registry.find(key):
            check_arguments(key, {} if value is None else value)
        else:
            _check_shared(key)
    if isinstance(span := cfg.get("pixel_range"), list) and not span[0] < span[1]:
        raise InputError(f"pixel_range is {span}, but must be [low, high].")
    _refuse_shadowed(cfg, cfg)


def _refuse_shadowed(cfg: Config, section: Config) -> None:
    """Arguments beside a `name` beat those in that component's own section, which would be lost."""
    for key, value in section.items():
        if isinstance(value, dict) and isinstance(own := cfg.get(str(value.get("name"))), dict):
            if lost := [name for name in own if value.get(name, own[name]) != own[name]]:
                raise InputError(
                    f"{value['name']}.{lost[0]} is also set under `{key}`. Set it there."
                )
        if isinstance(value, dict):
            _refuse_shadowed(cfg, value)


def _check_shared(key: str) -> None:
    """A key that is nothing else may still be one that a user's own class shares."""
    classes = registry.registered()
    shared = {name for cls in classes.values() for name in getattr(cls, "__shared__", ())}
    if key not in shared:
        choices = [*_TOP_LEVEL, *READERS, "TrainDataset", "EvalDataset", *classes, *shared]
        raise InputError(f"There is no key '{key}'.{did_you_mean(key, choices)}")
