"""Tiles on sheets of COCO photos, against SAHI's slicer around the same model."""

import json
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.deployment import coco_models
from benchmarks.timing import Rows, measure

_TILE, _THRESHOLD = 560, 0.05


def _with_sahi(detector: Any) -> Any:
    from sahi.models.base import DetectionModel
    from sahi.predict import get_sliced_prediction
    from sahi.prediction import ObjectPrediction

    class Model(DetectionModel):
        def set_model(self, model: Any, **_: Any) -> None:
            self.model = model

        def perform_inference(self, image: np.ndarray) -> None:
            self._original_predictions = detector.predict(image, _THRESHOLD)

        def _create_object_prediction_list_from_original_predictions(
            self, shift_amount_list: Any = None, full_shape_list: Any = None
        ) -> None:
            place = {
                "shift_amount": np.ravel(shift_amount_list).tolist(),
                "full_shape": full_shape_list and np.ravel(full_shape_list).tolist(),
            }
            self._object_prediction_list_per_image = [
                [
                    ObjectPrediction(
                        np.clip(row["box"], 0, None).tolist(),
                        row["label"],
                        row["class"],
                        score=row["score"],
                        **place,
                    )
                    for row in self._original_predictions.to_list()
                ]
            ]

    model = Model(model=detector, device="cpu")

    def find(path: str) -> list[dict[str, Any]]:
        # Its default merging, which joins boxes, scores lower than NMS.
        result = get_sliced_prediction(
            path,
            model,
            _TILE,
            _TILE,
            postprocess_type="NMS",
            postprocess_match_metric="IOU",
            verbose=0,
        )
        return [
            {"class": each.category.name, "score": each.score.value, "box": each.bbox.to_xyxy()}
            for each in result.object_prediction_list
        ]

    return find


def search(side: str, sheets: str, weights: str, config: str) -> dict[str, float]:
    from ppdet_yolo import Detector, evaluate
    from ppdet_yolo.data.splits import evaluation_data

    detector = Detector.load(weights, config, {"data": sheets})
    paths = [record.path for record in evaluation_data(detector.cfg).records]
    find = lambda path: detector.predict(path, _THRESHOLD, tile=_TILE).to_list()  # noqa: E731
    find = _with_sahi(detector) if side == "sahi" else find
    detector.predict(np.zeros((_TILE, _TILE, 3), np.uint8))
    start = time.perf_counter()
    found = [{"image": path, "detections": find(path)} for path in paths]
    seconds = (time.perf_counter() - start) / len(paths)
    Path("found.json").write_text(json.dumps(found, default=float))
    scores = evaluate(results="found.json", data=sheets, verbose=False)
    return {"seconds": seconds, "AP": scores["AP"], "AP50": scores["AP50"]}


def tiles(args: Namespace) -> Rows:
    from ppdet_yolo import evaluate

    figures = "AP {AP:.3f}, AP50 {AP50:.3f}".format
    for name, (weights, config) in coco_models(args).items():
        for label, data, tile in (
            ("photos", args.data / "coco_tiny", False),
            ("sheets", args.sheets, _TILE),
        ):
            scores = evaluate(weights, data, config=config, overrides={"tile": tile}, verbose=False)
            yield name, label, figures(**scores)
        for side in "ours", "sahi":
            result = measure("tiles.search", side, args.sheets, weights, config)
            yield (
                name,
                f"{side}, above {_THRESHOLD}",
                figures(**result),
                f"{result['seconds']:.2f} s",
            )
