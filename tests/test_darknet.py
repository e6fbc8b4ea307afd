import math

import numpy as np
import pytest

from ppdet_yolo import Detector, InputError, build_model, build_reader, load_config, lookup
from ppdet_yolo.data.classes import pair_names
from ppdet_yolo.inference.saved import open_saved
from ppdet_yolo.modeling.yolov3.darknet import cfg as darknet_cfg
from ppdet_yolo.modeling.yolov3.darknet import files as darknet
from ppdet_yolo.weights import checkpoint
from tests.helpers import ROOT, assert_close, mutated, random_boxes, refused, succeed, write

TINY = (ROOT / "tests/fixtures/tiny.cfg").read_text()


def random_model(folder, text):
    """A cfg, and a weights file whose activations neither fade nor explode."""
    rng, pieces = np.random.default_rng(0), [np.array([0, 2, 5, 0, 0], "<i4")]
    for name, shape in darknet.layout(darknet_cfg.parse(write(folder / "net.cfg", text))):
        if len(shape) == 4:
            pieces.append(
                rng.standard_normal(shape, "f4") / np.float32(math.prod(shape[1:]) ** 0.5)
            )
        else:
            pieces.append(
                rng.uniform(
                    *(0.8, 1.2) if name.endswith(("weight", "variance")) else (-0.2, 0.2), shape
                ).astype("f4")
            )
    return write(folder / "net.weights", b"".join(piece.tobytes() for piece in pieces))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[dropout]", "[sam]", r"line 36: \[sam\] is not supported"),
        ("activation=mish", "activation=gelu", "line 19.*'gelu'"),
        ("groups=16", "dilation=2", "line 27.*`dilation`"),
        ("from=-3", "from=-5", "different sizes"),
        ("classes=3", "classes=4", "needs filters=18"),
        ("num=4", "new_coords=1", "new_coords"),
        ("num=4", "nms_kind=cornersnms", "nms_kind=cornersnms"),
        ("num=4", "num=3", "mask past"),
        ("groups=16", "dontload=1", "`dontload`"),
    ],
)
def test_what_is_unsupported_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=f"net.cfg.*{message}"):
        darknet_cfg.parse(write(tmp_path / "net.cfg", TINY.replace(old, new)))


def test_any_mutated_cfg_parses_or_gives_our_error(tmp_path):
    outcomes = set()
    for seed in range(600):
        try:
            network = darknet_cfg.parse(
                write(tmp_path / "a.cfg", mutated(TINY, np.random.default_rng(seed)))
            )
            outcomes.add(all(min(shape) > 0 for _, shape in darknet.layout(network)))
        except InputError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_weights_of_the_wrong_length_are_refused(tmp_path, shapes):
    weights = random_model(tmp_path, TINY)
    size = len(weights.read_bytes())
    write(weights, weights.read_bytes()[:-8])
    assert f"has {size - 8} bytes, but its cfg needs {size}" in refused(
        "eval", "--weights", weights, "--data", shapes
    )


def test_names_come_from_a_file_or_the_data(tmp_path, shapes):
    weights = random_model(tmp_path, TINY.replace("\n", "\r\n"))
    assert Detector.load(weights, overrides=[f"data={shapes}"]).class_names == [
        "circle",
        "square",
        "triangle",
    ]
    write(tmp_path / "shapes.names", "circle\nbox\ntriangle\n")
    assert "box = square" in succeed("eval", "--weights", weights, "--data", shapes)


def test_only_mostly_agreeing_lists_are_paired_by_position():
    assert pair_names("abcd", "abxd", True) == [0, 1, 2, 3]
    assert pair_names("abcd", "abxd", False) == pair_names("abcd", "abxde", True) == [0, 1, -1, 3]
    assert pair_names("abcd", "abxy", True) == [0, 1, -1, -1]


def test_fine_tuning_with_a_new_class_count(tmp_path, shapes):
    weights = random_model(
        tmp_path,
        TINY.replace("classes=3", "classes=2").replace("filters=16\nsize=1", "filters=14\nsize=1"),
    )
    write(tmp_path / "net.names", "triangle\nstar\n")
    options = f"pretrain_weights={weights}", "epoch=1", "LearningRate.base_lr=0"
    assert "1 of 3 classes by name" in succeed(
        "train", "-c", "darknet_finetune", "--data", shapes, "-o", *options
    )
    name = "yolo_head.yolo_output.0.weight"
    old = darknet.read_weights(weights, darknet.network_beside(weights))[name].reshape(2, 7, -1)
    (tmp_path / "net.cfg").unlink()
    final = tmp_path / "output/darknet_finetune/model_final.pdparams"
    assert checkpoint.load(final)[0][name].reshape(2, 8, -1)[
        :, [0, 1, 2, 3, 4, 7]
    ] == pytest.approx(old[:, :6])
    assert Detector.load(final).class_names == ["circle", "square", "triangle"]


def test_letter_box_is_followed(tmp_path, shapes):
    picture = np.random.default_rng(0).integers(0, 256, (32, 64, 3), np.uint8)
    padded = np.pad(picture, [(16, 16), (0, 0), (0, 0)], constant_values=128)
    options = [f"data={shapes}", "BBoxPostProcess.decode.clip_bbox=false"]
    expected = Detector.load(random_model(tmp_path, TINY), overrides=options).predict(padded, 0)
    weights = random_model(tmp_path, TINY.replace("[net]", "[net]\nletter_box=1\nflip=0"))
    found = Detector.load(weights, overrides=options).predict(picture, 0)
    assert_close(found.boxes[:5], expected.boxes[:5] - (0, 16, 0, 16), 0.01)
    reader = build_reader(
        load_config("darknet_finetune", [options[0], f"pretrain_weights={weights}"])
    )
    ops = {type(op).__name__: op for op in reader.pipeline.sample_ops}
    assert ops["Mosaic"].keep_ratio and ops["RandomFlip"].prob == 0 and "LetterBox" in ops
    assert next(iter(reader))["image"].shape[2:] == [64, 64]


@pytest.mark.parametrize(
    ("keys", "power"),
    [("", None), ("nms_kind=greedynms\nbeta_nms=2", 0.6), ("nms_kind=diounms\nbeta_nms=2", 2)],
)
def test_the_last_layers_nms_kind_is_followed(tmp_path, shapes, keys, power):
    weights = random_model(tmp_path, f"{TINY}\n{keys}")
    assert Detector.load(weights, overrides=[f"data={shapes}"]).nms.diou_power == power


def test_distance_aware_suppression_equals_a_plain_loop():
    def overlap(a, b):
        shared = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(min=0))
        union = np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared
        diagonal = math.dist(np.minimum(a[:2], b[:2]), np.maximum(a[2:], b[2:]))
        return shared / union - (math.dist(a[:2] + a[2:], b[:2] + b[2:]) / 2 / diagonal) ** 1.2

    boxes, kept = random_boxes(np.random.default_rng(0), 200, 60, 60), []
    for box in boxes:
        if all(overlap(box, other) <= 0.3 for other in kept):
            kept.append(box)
    nms = lookup("MultiClassNMS")(0, -1, -1, 0.3, diou_power=0.6)
    assert np.array_equal(nms(boxes, np.linspace(1, 0.1, 200)[:, None])[:, 2:], kept)


def test_batch_norm_has_darknets_epsilon_and_old_checkpoints_keep_theirs(tmp_path, shapes):
    def epsilons(weights):
        model = build_model(open_saved(weights, overrides=[f"data={shapes}"]).cfg)
        return {layer._epsilon for layer in model.sublayers() if hasattr(layer, "_epsilon")}

    assert epsilons(random_model(tmp_path, TINY)) == {1e-5}
    assert epsilons(ROOT / "tests/fixtures/format_1.pdparams") == {1e-6}
