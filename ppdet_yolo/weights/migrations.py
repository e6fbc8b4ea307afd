"""Brings a stored description up to the present format, so that it means what it meant."""

from typing import Any

Fields = dict[str, Any]


def _from_version_1(fields: Fields) -> None:
    cfg, fields["release"] = fields["config"], "0.1.0"
    if "nodes" in (cfg.get("DarknetGraph") or {}):
        cfg["DarknetGraph"]["epsilon"] = 1e-6
        cfg["darknet_cfg"] = cfg.get("darknet_cfg") or "model.cfg"
    if any(
        section.get("backbone") == "ResNet" for section in cfg.values() if isinstance(section, dict)
    ):
        cfg["ResNet"] = (cfg.get("ResNet") or {}) | {"layout": "timm"}
    options = cfg.get("OptimizerBuilder") or {}
    if (options.get("optimizer") or {}).get("type") == "AdamW":
        options.pop("regularizer", None)  # neither was read
    if options.get("clip_grad_by_norm"):
        options.pop("clip_grad_by_value", None)
    if training := fields.get("training"):
        training["data"] = training.pop("fingerprint")


def migrated(fields: Fields) -> Fields:
    if fields["format_version"] < 2:
        _from_version_1(fields)
    return fields
