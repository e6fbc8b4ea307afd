"""Which model a config stands for."""

import os
from collections.abc import Sequence
from pathlib import Path

from ppdet_yolo.config import loader
from ppdet_yolo.errors import InputError
from ppdet_yolo.training.run_folder import CONFIG_FILE, RunFolder


def weights_path(
    weights: str | Path | None, config: str | Path | None, overrides: Sequence[str]
) -> str:
    if weights:
        return os.fspath(weights)
    given = loader.override({}, [item for item in overrides if item.startswith("weights=")])
    if given.get("weights"):
        return given["weights"]
    if not config:
        raise InputError("Give a model with --weights, or the config that trained one with -c.")
    beside = RunFolder(Path(config).parent).final
    if Path(config).name == CONFIG_FILE and beside.exists():
        return str(beside)
    cfg = loader.load_config(config, overrides)
    final = RunFolder.of(cfg, config).final
    # A `weights` key that names another run's model_final was only inherited from that run's config.
    stated = cfg.get("weights") or "model_final"
    if not final.exists() and (Path(stated).stem != "model_final" or "://" in stated):
        return stated
    if not final.exists():
        raise InputError(f"{final}: no such file. Train this config first, or give --weights.")
    return str(final)
