"""Pascal VOC's AP at IoU 0.5, computed as PaddleDetection does so that figures compare."""

import numpy as np

from ppdet_yolo.evaluation.matching import Found, Truth, overlapping, ranked_by_class


def voc_ap(found: Found, truth: Truth, map_type: str) -> np.ndarray:
    """Each class's AP, `11point` or `integral`. It is NaN for a class with no object that counts."""
    detection, target, overlap = overlapping(found, truth, same_class=True, inclusive=True)
    order = np.lexsort((target, -overlap, truth.crowd[target], detection))
    detection, first = np.unique(detection[order], return_index=True)
    target = target[order][first]
    # A detection has one candidate, its closest object, and only the best claim on that is right.
    by_score = np.argsort(-found.score[detection], kind="stable")
    hit, usable = np.zeros(len(found), bool), np.ones(len(found), bool)
    hit[detection[by_score][np.unique(target[by_score], return_index=True)[1]]] = True
    usable[detection] = truth.counted[target]

    scores, counts = np.full(truth.class_count, np.nan), truth.counts()
    for label, ranked in enumerate(ranked_by_class(found, usable, truth.class_count)):
        if counts[label]:
            hits = np.cumsum(hit[ranked])
            precision, recall = hits / np.arange(1, len(hits) + 1), hits / counts[label]
            if map_type == "integral":
                scores[label] = precision[hit[ranked]].sum() / counts[label]
            else:
                scores[label] = np.mean(
                    [precision[recall >= t / 10].max(initial=0) for t in range(11)]
                )
    return scores
