"""Importing this registers every part of every model."""

import importlib
import pkgutil
from pathlib import Path

for module in pkgutil.walk_packages([str(Path(__file__).parent)], "ppdet_yolo.modeling."):
    importlib.import_module(module.name)
