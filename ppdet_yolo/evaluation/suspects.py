"""The labels that a model most disagrees with. Its own training images serve too, because a short
run learns the rule before it learns the exceptions."""

from dataclasses import dataclass

import numpy as np

from ppdet_yolo.evaluation.evaluate import Evaluation
from ppdet_yolo.evaluation.matching import overlapping
from ppdet_yolo.nms import MultiClassNMS

MISSING, WRONG_CLASS, LOOSE = "missing box", "wrong class", "loose box"
_SAME_OBJECT, _TIGHT, _TOUCHING = 0.5, 0.7, 0.1  # IoUs
_LEAST_DOUBT = 0.1


@dataclass
class Suspect:
    """`score` runs from 0 to 1. `label` and `box` are the data's, and None where a box is missing.

    `found_label` and `found_box` are the model's. Boxes are pixel xyxy.
    """

    kind: str
    score: float
    split: str
    image: str
    label_file: str
    label: str | None
    box: list[float] | None
    found_label: str
    found_box: list[float]


def _peaks(keys: np.ndarray, values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of `count` keys, the largest of its values or 0, and that value's index."""
    largest, index, order = np.zeros(count), np.zeros(count, int), np.argsort(values, kind="stable")
    largest[keys[order]], index[keys[order]] = values[order], order
    return largest, index


def _best_of_each_object(evaluation: Evaluation) -> np.ndarray:
    """A mask of the detections. An object may have been found under several classes."""
    found, nms = evaluation.found, MultiClassNMS(nms_threshold=_SAME_OBJECT)
    kept, order = np.zeros(len(found), bool), np.lexsort((-found.score, found.image))
    for own in np.split(order, np.flatnonzero(np.diff(found.image[order])) + 1):
        kept[own] = nms.rescored(found.box[own], found.score[own]) > 0
    return kept


def suspects(evaluation: Evaluation) -> list[Suspect]:
    """At most one for each object, in no order."""
    found, truth, split = evaluation.found, evaluation.truth, evaluation.split
    detection, target, overlap = overlapping(found, truth, same_class=False, least=_TOUCHING)
    score, agrees = found.score[detection], found.label[detection] == truth.label[target]
    on_it, count = overlap >= _SAME_OBJECT, len(truth.label)

    # Another class is doubted by its lead in odds, so that a faint object counts too.
    own, _ = _peaks(target, score * (on_it & agrees), count)
    other, rival = _peaks(target, score * (on_it & ~agrees), count)
    wrong = (other - own).clip(min=0) / (other + own + 0.15)

    # A detection speaks for the label that it overlaps most.
    nearest, pair = _peaks(detection, overlap, len(found))
    is_best = _best_of_each_object(evaluation)
    speaks = agrees & is_best[detection] & (pair[detection] == np.arange(len(detection)))
    tightest, closest = _peaks(target, overlap * speaks, count)
    has_own = tightest > 0
    loose, explained = np.zeros(count), np.zeros(len(found), bool)
    loose[has_own] = (score * (1 - overlap / _TIGHT))[closest[has_own]]
    explained[detection[closest[has_own]]] = True
    # A false alarm is far likelier than a confident wrong class, so it must score higher.
    missing = found.score**2 * (1 - (nearest / _SAME_OBJECT) ** 2) * (is_best & ~explained)

    def suspect(kind: str, doubt: float, seen: int, row: int | None = None) -> Suspect:
        record, names = split.records[found.image[seen]], split.class_names
        return Suspect(
            kind,
            float(doubt),
            split.name,
            record.path,
            record.source,
            None if row is None else names[truth.label[row]],
            None if row is None else truth.box[row].round(1).tolist(),
            names[found.label[seen]],
            found.box[seen].round(1).tolist(),
        )

    listed = [
        suspect(MISSING, missing[i], i) for i in np.flatnonzero(missing > _LEAST_DOUBT).tolist()
    ]
    for row in np.flatnonzero(~truth.crowd & (np.maximum(wrong, loose) > _LEAST_DOUBT)).tolist():
        if wrong[row] >= loose[row]:
            listed.append(suspect(WRONG_CLASS, wrong[row], detection[rival[row]], row))
        else:
            listed.append(suspect(LOOSE, loose[row], detection[closest[row]], row))
    return listed
