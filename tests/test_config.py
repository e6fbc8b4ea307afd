import numpy as np
import pytest

from ppdet_yolo import InputError, build_model, build_reader, load_config, lookup, register
from ppdet_yolo.config import loader, parts
from tests.helpers import mutated, write


@pytest.mark.parametrize("path", sorted(loader.PACKAGED.glob("*.yml")), ids=lambda path: path.stem)
def test_packaged_configs_load_by_name(path):
    assert load_config(path.stem) == load_config(path)


def test_bases_merge_deeply_and_lists_are_replaced(tmp_path):
    write(tmp_path / "base/a.yml", "DarkNet: {freeze_at: 1, return_idx: [2, 3, 4]}\nseed: 4")
    cfg = load_config(
        write(tmp_path / "b.yml", "_BASE_: ['base\\a.yml']\nDarkNet: {return_idx: [4]}")
    )
    assert (cfg["DarkNet"], cfg["seed"]) == ({"freeze_at": 1, "return_idx": [4]}, 4)


def test_overrides():
    items = ["LearningRate.base_lr=1e-4", "TrainReader.sample_transforms.RandomFlip.prob=0"]
    cfg = load_config("yolov3_darknet_coco", [*items, "data=2024", "pretrain_weights="])
    assert cfg["LearningRate"]["base_lr"] == 1e-4
    assert cfg["TrainReader"]["sample_transforms"][-1] == {"RandomFlip": {"prob": 0}}
    assert (cfg["data"], cfg["pretrain_weights"], cfg.get("num_classes")) == ("2024", None, None)


def test_a_new_length_stretches_the_schedule():
    cfg = load_config("yolov3_darknet_coco", ["epoch=27"])
    assert cfg["LearningRate"]["schedulers"][0]["milestones"] == [21.6, 24.3]
    assert cfg["TrainReader"]["mixup_epoch"] == 25
    cfg = load_config("yolov3_darknet_coco", ["TrainReader.mixup_epoch=3", "epoch=27"])
    assert cfg["TrainReader"]["mixup_epoch"] == 3


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("epochs=3", "Did you mean 'epoch'"),
        ("Epoch=3", "Did you mean 'epoch'"),
        ("LearningRate.baselr=1", "Did you mean 'base_lr'"),
        ("TrainReader.batchsize=1", "Did you mean 'batch_size'"),
        ("YOLOv3.backbone=Darknet", "Did you mean 'DarkNet'"),
        ("BBoxPostProcess.nms.threshold=1", "MultiClassNMS has no key 'threshold'"),
        ("MultiClassNMS.keep_top_k=5", "also set under `nms`"),
        ("OptimizerBuilder.optimizer.momentun=1", "momentun"),
        ("epoch=many", "epoch cannot be 'many'"),
        ("image_size=100", "multiple of 32"),
        ("epoch", "KEY=VALUE"),
        ("custom_imports=no_such_module", "cannot import 'no_such_module'"),
    ],
)
def test_mistakes_are_named(override, message):
    with pytest.raises(InputError, match=message):
        load_config("yolov3_darknet_coco", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: !!python/object/apply:os.mkdir [made]", "Python tags are refused"),
        ("plugin: !!python/name:os.getcwd", "Python tags are refused"),
        ("seed: " + "[" * 50_000, "nests deeper"),
        (
            "a0: &a0 [1, 1]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)),
            "expands past",
        ),
        ("a: &a [*a]", "expands past"),
        ("_BASE_: bad.yml", "includes itself"),
        ("seed: 1\n\tepoch: 2", "line 2"),
        ("- 1", "key: value"),
    ],
    ids=range(8),
)
def test_bad_files_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=f"(?s)bad.yml.*{message}"):
        load_config(write(tmp_path / "bad.yml", text))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows(tmp_path, encoding):
    text = "plugin: !!python/name:ppdet_yolo.plugin.install\n\nseed: 7  # 种子\n"
    assert (
        load_config(write(tmp_path / "a.yml", text.replace("\n", "\r\n").encode(encoding)))["seed"]
        == 7
    )


def test_any_mutated_config_loads_or_gives_our_error(tmp_path):
    bases = ("darknet53", "stock_reader", "coco")
    text = "".join((loader.PACKAGED / f"_base_/{name}.yml").read_text() for name in bases)
    outcomes = set()
    for seed in range(250):
        try:
            cfg = load_config(write(tmp_path / "a.yml", mutated(text, np.random.default_rng(seed))))
            outcomes.add(type(parts.with_stated_input(cfg)))
        except InputError:
            outcomes.add(InputError)
    assert outcomes == {dict, InputError}


def test_a_mapping_changes_single_ops_of_a_list():
    ops = load_config("yolov3_lite")["TrainReader"]["sample_transforms"]
    assert (
        len(ops) == 4 and ops[1]["Mosaic"]["enable_mixup"] and ops[1]["Mosaic"]["shear"] == [0, 0]
    )


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(InputError, match="already has"):
        register(type("Decode", (), {"__module__": "mine"}))
    assert lookup("Decode").__module__.startswith("ppdet_yolo")


MINE = """
import random
import numpy as np
from paddle import nn
from ppdet_yolo import register
from ppdet_yolo.modeling.layers import ShapeSpec

@register
class Speckle:
    def __init__(self, amount=1):
        self.amount = amount

    def __call__(self, sample, context=None):
        sample["image"][0, 0] = np.random.randint(99) + random.randrange(99)
        return sample

@register
class PlainBackbone(nn.Layer):
    def __init__(self):
        super().__init__()
        self.convs = nn.LayerList(nn.Conv2D(3, 6, s, s) for s in (8, 16, 32))
        self.out_shape = [ShapeSpec(6)] * 3

    def forward(self, inputs):
        return [conv(inputs["image"]) for conv in self.convs]
"""


def test_a_users_own_op_and_backbone(tmp_path, shapes):
    write(tmp_path / "my_parts.py", MINE)
    options = [
        f"data={shapes}",
        "image_size=64",
        "custom_imports=[my_parts]",
        "YOLOv3.backbone=PlainBackbone",
    ]
    options += ["TrainReader.sample_transforms.3={Speckle: {amount: 2}}"]
    epochs = [
        list(build_reader(load_config("yolov3_lite_anchors", [*options, f"worker_num={n}"])))
        for n in (0, 3)
    ]
    for one, other in zip(*epochs, strict=True):
        assert np.array_equal(one["image"].numpy(), other["image"].numpy())
    model = build_model(load_config("yolov3_lite_anchors", options))
    model(epochs[0][0])["loss"].backward()
    assert np.abs(model.backbone.convs[0].weight.grad.numpy()).max() > 0
