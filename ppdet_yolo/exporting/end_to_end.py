"""Wraps a network's ONNX graph in what `Detector` does before and after it."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from ppdet_yolo.config.registry import Config
from ppdet_yolo.data.transforms.geometry import LetterBox
from ppdet_yolo.data.transforms.pixels import Decode
from ppdet_yolo.errors import InputError
from ppdet_yolo.exporting.onnx_nms import detections
from ppdet_yolo.exporting.onnx_nodes import Nodes
from ppdet_yolo.inference.detector import Detector
from ppdet_yolo.nms import MultiClassNMS

OPSET = 16  # it has optional inputs
_MODES = {  # by OpenCV's interpolation
    0: {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    1: {"mode": "linear"},
}
_CUBIC = 2


def check_possible(detector: Detector) -> None:
    facts, nms = detector.pipeline.facts(), detector.nms
    obstacles = {
        "tiles (tile=false gives a file for whole images)": detector.tile,
        "any NMS but MultiClassNMS": type(nms) is not MultiClassNMS,
        "any Resize but a stretch or a LetterBox": facts.get("resize", "pad") == "pad",
        "an interp above 2": facts.get("interpolation") not in (*_MODES, _CUBIC),
    }
    if found := [text for text, applies in obstacles.items() if applies]:
        raise InputError(f"--end_to_end cannot hold {found[0]}. Export without it, or change that.")


def _op(detector: Detector, kind: type) -> Any:
    return next((op for op in detector.pipeline.sample_ops if isinstance(op, kind)), None)


def _resized(g: Nodes, x: str, sizes: str, **mode: str) -> str:
    """By factors, since older ONNX Runtimes refuse sizes that vary. The product is rounded down."""
    factors = g.Div(g.Add(g.floats(sizes), 0.005), g.floats(shape := g.Shape(x)))
    return g.Resize(x, "", g.Where(g.Equal(sizes, shape), 1.0, factors), **mode)


def _cubic_rows(g: Nodes, x: str, count: str) -> str:
    """Resamples the first of three axes as OpenCV does. ONNX Runtime's own takes twenty times as long."""
    length = g.floats(g.Gather(g.Shape(x), 0))
    centres = g.Unsqueeze(g.Range(0.5, g.floats(count), 1.0), [1])
    places = g.Sub(g.Mul(centres, g.Div(length, g.floats(count))), 0.5)
    taps = g.Add(g.Floor(places), [-1.0, 0.0, 1.0, 2.0])
    distances = g.Unsqueeze(g.Abs(g.Sub(taps, places)), [2])
    near, far = [1, 0, -2.25, 1.25], [3, -6, 3.75, -0.75]  # Keys' kernel at a = -0.75, by power
    terms = g.Mul(g.Pow(distances, [0.0, 1.0, 2.0, 3.0]), [far, near, near, far])
    weights = g.Unsqueeze(g.ReduceSum(terms, [2], keepdims=0), [1])
    rows = g.Gather(x, g.Cast(g.Clip(taps, 0.0, g.Sub(length, 1.0)), to=TensorProto.INT64))
    sums = g.MatMul(weights, g.floats(g.Reshape(rows, [0, 0, -1])))
    return g.Reshape(sums, g.Concat([0], g.Shape(x, start=1), axis=0))


def _prepared(g: Nodes, detector: Detector, facts: Config, size: str) -> tuple[str, str, str]:
    """The network's input, and the (height, width) and (top, left) of the picture in it."""
    x, reduce_to = g.Unsqueeze("image", [0]), getattr(_op(detector, Decode), "reduce_to", None)
    reduced = size
    for factor in (2, 4, 8) if reduce_to else ():  # bilinear halving is a mean of four
        is_large = g.GreaterOrEqual(g.ReduceMin(size), factor * (reduce_to or 0))
        reduced = g.Where(is_large, g.Div(g.Add(size, factor - 1), factor), reduced)
        x = _resized(g, x, g.Concat([1], reduced, [3], axis=0), mode="linear")
    field = inner = g.constant([facts["height"], facts["width"]])
    if letter_box := _op(detector, LetterBox):
        fitted = g.Div(g.Mul(reduced, g.Gather(field, [1, 0])), g.Gather(reduced, [1, 0]))
        inner = g.Max(g.Min(fitted, field), 1)
    start = g.Div(g.Sub(field, inner), 2)
    if facts["interpolation"] == _CUBIC:
        x = g.Transpose(_cubic_rows(g, g.Squeeze(x, [0]), g.Gather(inner, 0)), perm=[1, 2, 0])
        x = g.Transpose(_cubic_rows(g, x, g.Gather(inner, 1)), perm=[1, 2, 0])
        x = g.Unsqueeze(g.Clip(x, 0.0, 255.0), [0])
    else:
        x = g.floats(g.Transpose(x, perm=[0, 3, 1, 2]))
        x = _resized(g, x, g.Concat([1, 3], inner, axis=0), **_MODES[facts["interpolation"]])
    if letter_box:
        fill = np.broadcast_to(np.asarray(letter_box.fill_value, float), 3)[:, None, None]
        pads = g.Concat([0, 0], start, [0, 0], g.Sub(g.Sub(field, inner), start), axis=0)
        x = g.Add(g.Pad(g.Sub(x, fill), pads), fill)
    mean, std = (np.array(facts[key], float)[:, None, None] for key in ("mean", "std"))
    x = g.Sub(g.Mul(x, facts["scale"] / std), mean / std)
    return g.Reshape(x, [1, 3, facts["height"], facts["width"]]), inner, start


def _threshold(g: Nodes, default: float) -> str:
    """An input with an initializer could be left out too, but ONNX Runtime warns of those."""

    def branch(node: Any) -> Any:
        result = helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, [1])
        return helper.make_graph([node], node.output[0], [], [result])

    stated = helper.make_node("OptionalGetElement", ["threshold"], ["stated_threshold"])
    usual = helper.make_node("Constant", [], ["usual_threshold"], value_floats=[float(default)])
    is_given = g.OptionalHasElement("threshold")
    return g.If(is_given, then_branch=branch(stated), else_branch=branch(usual))


def _finished(g: Nodes, detector: Detector, size: str, inner: str, start: str) -> list[str]:
    def per_corner(y_and_x: str) -> str:
        return g.floats(g.Gather(y_and_x, [1, 0, 1, 0]))

    threshold, scores = _threshold(g, detector.threshold), g.Gather("dense.scores", 0)
    # Only these can be kept, or vote. The best stays too, so that no tensor is empty.
    peaks = g.ReduceMax(scores, axes=[1], keepdims=0)
    rows = g.GreaterOrEqual(peaks, g.Min(g.Mul(threshold, 0.5), g.ReduceMax(peaks)))
    scores = g.Transpose(g.Compress(scores, rows, axis=0))
    boxes = g.Sub(g.Compress(g.Gather("dense.boxes", 0), rows, axis=0), per_corner(start))
    boxes = g.Mul(boxes, g.Div(per_corner(size), per_corner(inner)))
    if detector.clip:
        boxes = g.Min(g.Relu(boxes), g.Sub(per_corner(size), 1.0))
    return detections(g, detector.nms, boxes, scores, threshold)


def wrapped(network: Any, detector: Detector, facts: Config) -> Any:
    model, g = onnx.ModelProto(), Nodes()
    model.CopyFrom(network)
    graph, inside = model.graph, {name: f"dense.{name}" for name in ("image", "boxes", "scores")}
    size = g.Shape("image", end=2)
    image, inner, start = _prepared(g, detector, facts, size)
    for node in graph.node:
        node.input[:] = [(inside | {"image": image}).get(name, name) for name in node.input]
        node.output[:] = [inside.get(name, name) for name in node.output]
    g.nodes += graph.node
    results: list[Any] = [
        ("boxes", TensorProto.FLOAT, ["count", 4]),
        ("scores", TensorProto.FLOAT, ["count"]),
        ("labels", TensorProto.INT64, ["count"]),
    ]
    for value, (name, *_) in zip(_finished(g, detector, size, inner, start), results, strict=True):
        g.Identity(value, name=name)
    optional = helper.make_optional_type_proto(
        helper.make_tensor_type_proto(TensorProto.FLOAT, [1])
    )
    inputs = [
        helper.make_tensor_value_info("image", TensorProto.UINT8, ["height", "width", 3]),
        helper.make_value_info("threshold", optional),
    ]
    outputs = [helper.make_tensor_value_info(*result) for result in results]
    graph.CopyFrom(helper.make_graph(g.nodes, "detector", inputs, outputs, graph.initializer))
    return model
