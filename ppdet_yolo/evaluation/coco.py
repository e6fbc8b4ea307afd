"""COCO's twelve figures, from hotcoco or pycocotools, and what each kind of error costs."""

import contextlib
import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppdet_yolo.evaluation.matching import Found, Truth

SIZES = ("", "_small", "_medium", "_large")
_ERRORS = {
    "wrong_class": "Cls",
    "loose_box": "Loc",
    "wrong_class_and_loose": "Both",
    "duplicate": "Dupe",
    "false_alarm": "Bkg",
    "miss": "Miss",
}


@dataclass
class CocoScores:
    """A figure that no object defines is NaN. `AR100` allows `max_detections` per image and class."""

    figures: dict[str, float]
    class_ap: np.ndarray
    class_ap50: np.ndarray
    precision50: np.ndarray  # [C, 101], at recalls from 0 to 1
    max_detections: int


def _xywh(box: np.ndarray) -> np.ndarray:
    return np.hstack([box[:, :2], box[:, 2:] - box[:, :2]])


def _evaluator(found: Found, truth: Truth, backend: str) -> Any:
    images = [{"id": i + 1, "width": 0, "height": 0} for i in range(truth.image_count)]
    categories = [{"id": i + 1, "name": str(i)} for i in range(truth.class_count)]
    # An area outside every range makes COCO ignore an object, which is what `difficult` means.
    area = np.where(truth.difficult, 1e11, truth.area)
    columns = truth.image + 1, truth.label.astype(np.int64) + 1, _xywh(truth.box)
    results = np.column_stack([found.image + 1, _xywh(found.box), found.score, found.label + 1])
    if backend == "hotcoco":
        import hotcoco

        known = hotcoco.COCO.from_arrays(
            images, categories, *columns, area=area, iscrowd=truth.crowd
        )
        return hotcoco.COCOeval(known, known.load_res(results), "bbox")

    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    keys = "id", "image_id", "category_id", "bbox", "area", "iscrowd"
    values = np.arange(1, len(area) + 1), *columns, area, truth.crowd
    notes = [
        dict(zip(keys, row, strict=True)) for row in zip(*(v.tolist() for v in values), strict=True)
    ]
    reference = COCO()
    reference.dataset = {
        "info": {},
        "images": images,
        "categories": categories,
        "annotations": notes,
    }
    reference.createIndex()
    return COCOeval(reference, reference.loadRes(results) if len(results) else COCO(), "bbox")


def _mean(values: np.ndarray, axis: Any = None) -> Any:
    """The mean of the defined values. COCO marks the others with -1."""
    with np.errstate(invalid="ignore"):
        return values.clip(min=0).sum(axis) / (values >= 0).sum(axis)


def coco_scores(
    found: Found, truth: Truth, max_detections: int = 100, backend: str = "hotcoco"
) -> CocoScores:
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator = _evaluator(found, truth, backend)
        evaluator.params.maxDets = [1, 10, max_detections]
        evaluator.evaluate()
        evaluator.accumulate()
    tables = evaluator.eval
    precision = np.asarray(tables["precision"])[..., -1]  # [IoU, recall, class, size]
    recall = np.asarray(tables["recall"])  # [IoU, class, size, detections]
    overall = precision[..., 0]
    figures = {"AP": _mean(overall), "AP50": _mean(overall[0]), "AP75": _mean(overall[5])}
    figures |= {f"AP{SIZES[i]}": _mean(precision[..., i]) for i in (1, 2, 3)}
    figures |= {f"AR{most}": _mean(recall[:, :, 0, i]) for i, most in enumerate((1, 10, 100))}
    figures |= {f"AR{SIZES[i]}": _mean(recall[:, :, i, -1]) for i in (1, 2, 3)}
    per_class = _mean(overall, (0, 1)), _mean(overall[0], 0), overall[0].T.clip(min=0)
    return CocoScores(
        {name: float(value) for name, value in figures.items()}, *per_class, max_detections
    )


def error_costs(found: Found, truth: Truth, max_detections: int = 100) -> dict[str, float]:
    """The AP50 that putting right each kind of error alone would gain (TIDE: Bolya et al., 2020)."""
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator = _evaluator(found, truth, "hotcoco")
        evaluator.params.maxDets, evaluator.params.iouThrs = [max_detections], [0.5]
        evaluator.evaluate()
        gains = evaluator.tide_errors()["delta_ap"]
    return {name: max(0.0, gains[key]) for name, key in _ERRORS.items()}
