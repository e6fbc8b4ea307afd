"""`MultiClassNMS` as ONNX nodes."""

from typing import Any

from onnx import TensorProto

from ppdet_yolo.exporting.onnx_nodes import Nodes

_MOST_VOTED, _MOST_RIVALS, _ROUNDS = 1000, 2000, 16


def _sides(g: Nodes, boxes: str) -> list[str]:
    return g.Split(boxes, axis=-1, outputs=2)


def _area(g: Nodes, low: str, high: str) -> str:
    return g.ReduceProd(g.Relu(g.Sub(high, low)), axes=[-1], keepdims=0)


def _iou(g: Nodes, rows: str, columns: str) -> str:
    (low, high), (lows, highs) = _sides(g, g.Unsqueeze(rows, [1])), _sides(g, columns)
    shared = _area(g, g.Max(low, lows), g.Min(high, highs))
    return g.Div(
        shared, g.Sub(g.Add(_area(g, low, high), g.Add(_area(g, lows, highs), 1e-9)), shared)
    )


def _centre_distance(g: Nodes, boxes: str) -> str:
    (low, high), (lows, highs) = _sides(g, g.Unsqueeze(boxes, [1])), _sides(g, boxes)
    apart = g.Mul(g.Sub(g.Add(low, high), g.Add(lows, highs)), 0.5)
    hull = g.Sub(g.Max(high, highs), g.Min(low, lows))
    return g.Div(*(g.ReduceSumSquare(each, axes=[2], keepdims=0) for each in (apart, hull)))


def _distance_aware(g: Nodes, nms: Any, boxes: str, scores: str, threshold: str) -> list[str]:
    """ONNX has no such op. Each round of Cluster-NMS (Zheng et al., 2021) settles one more link in
    a chain of suppressions, as the greedy way does."""
    flat, count = g.Reshape(scores, [-1]), g.Shape(boxes, end=1)
    above = g.ReduceSum(g.Cast(g.Greater(flat, threshold), to=TensorProto.INT64))
    best, places = g.TopK(flat, g.Max(g.Min(above, _MOST_RIVALS), 1), outputs=2)
    rows, labels = g.Mod(places, count), g.Div(places, count)
    own, ranks = g.Gather(boxes, rows), g.Range(0, g.Size(places), 1)
    overlap = g.Sub(_iou(g, own, own), g.Pow(_centre_distance(g, own), float(nms.diou_power)))
    beats = g.And(
        g.Greater(overlap, float(nms.nms_threshold)), g.Less(g.Unsqueeze(ranks, [1]), ranks)
    )
    beats = g.floats(g.And(beats, g.Equal(g.Unsqueeze(labels, [1]), labels)))
    alive = g.Greater(best, threshold)
    for _ in range(_ROUNDS):
        alive = g.And(g.Less(g.MatMul(g.floats(alive), beats), 0.5), g.Greater(best, threshold))
    return [g.Compress(each, alive) for each in (rows, labels)]


def _suppressed(g: Nodes, nms: Any, boxes: str, scores: str, threshold: str) -> list[str]:
    counted = boxes if nms.normalized else g.Add(boxes, [0.0, 0.0, 1.0, 1.0])
    ranked = g.Where(g.Greater(_area(g, *_sides(g, counted)), 0.0), scores, -1.0)
    ranked = g.ReduceMax(ranked, axes=[0]) if nms.class_agnostic else ranked
    if nms.diou_power is not None:
        rows, labels = _distance_aware(g, nms, boxes, ranked, threshold)
    else:
        batch = (g.Unsqueeze(each, [0]) for each in (counted, ranked))
        chosen = g.NonMaxSuppression(*batch, [2**31], [float(nms.nms_threshold)], threshold)
        rows, labels = g.Gather(chosen, 2, axis=1), g.Gather(chosen, 1, axis=1)
    if nms.class_agnostic:
        labels = g.Gather(g.ArgMax(scores, axis=0, keepdims=0), rows)
    own = g.Gather(g.Reshape(scores, [-1]), g.Add(g.Mul(labels, g.Shape(boxes, end=1)), rows))
    best, order = g.TopK(own, g.Shape(own), outputs=2)
    return [g.Gather(boxes, g.Gather(rows, order)), best, g.Gather(labels, order)]


def _voted(g: Nodes, least: float, found: list[str], boxes: str, scores: str) -> str:
    # Older ONNX Runtimes cannot broadcast an empty list, so a spare row goes along.
    kept, best, labels = (
        g.Concat(g.Slice(each, [0], [_MOST_VOTED]), spare, axis=0)
        for each, spare in zip(found, ([[0.0] * 4], [1.0], [0]), strict=True)
    )
    weights = g.Gather(scores, labels)
    is_near = g.GreaterOrEqual(_iou(g, kept, boxes), float(least))
    is_sure = g.GreaterOrEqual(weights, g.Mul(g.Unsqueeze(best, [1]), 0.5))
    weights = g.Mul(weights, g.floats(g.And(is_near, is_sure)))
    means = g.Div(g.MatMul(weights, boxes), g.ReduceSum(weights, [1]))
    return g.Concat(g.Slice(means, [0], [-1]), g.Slice(found[0], [_MOST_VOTED], [2**62]), axis=0)


def detections(g: Nodes, nms: Any, boxes: str, scores: str, threshold: str) -> list[str]:
    """The kept boxes, scores and labels, best first, from [N, 4] boxes and [C, N] scores."""
    found = _suppressed(g, nms, boxes, scores, threshold)
    if nms.vote_threshold is not None:
        found[0] = _voted(g, nms.vote_threshold, found, boxes, scores)
    return found
