"""Post-training quantisation by NNCF, with ever more layers left in float."""

import contextlib
import io
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ppdet_yolo.inference.runtimes import import_from_intel


def _is_depthwise(node: Any) -> bool:
    return any(each.name == "group" and each.i > 1 for each in node.attribute)


def _after_the_last_convolutions(nodes: Sequence[Any]) -> list[Any]:
    """Decoding, where 256 levels would move every box."""
    feeding, tail = set[str](), []
    for node in reversed(nodes):
        if node.op_type == "Conv" or feeding.intersection(node.output):
            feeding.update(node.input)
        else:
            tail.append(node)
    return tail


def ladder(graph: Any, images: Sequence[np.ndarray]) -> Iterator[tuple[str, Any]]:
    """Named quantised copies, the fastest first. Depthwise and early layers bear it worst, since
    their channels' ranges differ most."""
    nncf, nodes = import_from_intel("nncf"), list(graph.graph.node)
    nncf.set_log_level(logging.ERROR)
    for index, node in enumerate(nodes):
        node.name = f"{node.op_type}.{index}"
    convolutions = [node for node in nodes if node.op_type == "Conv"]
    depthwise = list(filter(_is_depthwise, convolutions))
    others = [node for node in nodes if node.op_type != "Conv"]
    rungs = {
        "int8": _after_the_last_convolutions(nodes),
        "int8 in the dense convolutions": others + depthwise,
        "int8 in their last two thirds": others
        + depthwise
        + convolutions[: len(convolutions) // 3],
        "int8 in their last third": others + depthwise + convolutions[: -len(convolutions) // 3],
    }
    for name, in_float in rungs.items():
        scope = nncf.Scope(names=list({node.name for node in in_float}), validate=False)
        with contextlib.redirect_stdout(io.StringIO()):
            quantised = nncf.quantize(
                graph,
                nncf.Dataset(images, lambda image: {"image": image}),
                preset=nncf.QuantizationPreset.MIXED,
                subset_size=len(images),
                ignored_scope=scope,
            )
        yield name, quantised
