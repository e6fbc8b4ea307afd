"""Which files end up in which split, with which labels. Nothing may go missing or be mixed up."""

import json
import os
import shutil
from pathlib import Path

import pytest

from ppdet_yolo import InputError, load_config
from ppdet_yolo.data.splits import evaluation_data, training_data
from tests.helpers import refused, succeed, write, write_image
from tests.sets import (
    BOXES,
    NAMES,
    coco,
    coco_text,
    data_of,
    labelme,
    labelme_text,
    lay_out,
    read,
    xml_text,
    yolo,
    yolo_text,
)

OTHER = {"e": BOXES["a"]}


def test_each_folder_of_yolo_labels_is_read_with_its_own_class_list():
    lay_out("train", "train/{}.txt", {"train/classes.txt": "cat\ndog"})
    root = lay_out("val", "val/{}.txt", {"val/classes.txt": "dog\ncat"}, {"e": BOXES["b"]})
    assert read(root) == (BOXES | {"e": [("cat", *BOXES["b"][0][1:])]}, "")
    write(root / "data.yaml", "train: train\nval: val\nnames: [cat, dog]")
    with pytest.raises(InputError, match=r"val/classes.txt: makes 'dog' class 0"):
        read(root)


def test_an_image_never_takes_a_namesakes_labels():
    root = yolo()
    write_image(root / "images/train/backgrounds/a.jpg")
    split = evaluation_data(load_config("yolov3_lite", [f"data={root}"]))
    assert [len(r.objects) for r in split.records if Path(r.path).stem == "a"] == [2, 0]


def test_drawn_copies_inside_a_set_are_left_out_and_named():
    root = lay_out("images", "labels/{}.txt", {"classes.txt": "cat\ndog"})
    write_image(root / "output/infer/a.jpg")
    boxes, notes = read(root)
    assert boxes == BOXES and "output/infer/a.jpg" in notes


def test_one_label_file_for_two_images_is_refused():
    root = lay_out("photos", "notes/{}.txt", {"classes.txt": "cat\ndog"})
    write_image(root / "copies/a.jpg")
    with pytest.raises(InputError, match=r"a.txt: could label"):
        read(root)


def test_photos_of_masks_are_kept_and_segmentation_masks_are_not():
    root = lay_out("masks", "masks/{}.xml")
    assert read(root) == (BOXES, "")
    shutil.rmtree(root)
    write_image(lay_out("photos", "notes/{}.xml") / "masks/a.png")
    assert read(root) == (BOXES, "")


def test_xml_files_in_no_list_are_named():
    root = lay_out("JPEGImages", "Annotations/{}.xml", {"ImageSets/Main/train.txt": "a\nb"})
    assert "Annotations/c.xml" in read(root)[1]


def test_a_copied_set_never_reads_its_original():
    root = yolo()
    write(root / "data.yaml", f"path: {root}\ntrain: images/train\nnames: [cat, dog]")
    assert read(root)[0] == BOXES
    with pytest.raises(InputError, match="its `path` leads to"):
        read(shutil.copytree(root, "copy"))


def test_labelled_images_beside_a_train_folder():
    lay_out("train", "train/{}.xml")
    root = lay_out("bus", "bus/{}.xml", boxes=OTHER)
    with pytest.raises(InputError, match=r"1 more labelled images in .*bus"):
        data_of(root)
    lay_out("eval", "eval/{}.xml", boxes={"f": BOXES["b"]})
    assert len(data_of(root).val) == 1
    assert "bus/e.jpg" in succeed("anchors", "-c", "yolov3_lite", "--data", root)


def test_a_config_with_its_own_training_set_drops_the_sample_set():
    source = (
        f"{{name: COCODataSet, dataset_dir: {coco()}, anno_path: annotations/instances_train.json}}"
    )
    data = training_data(load_config("yolov3_lite", [f"TrainDataset={source}"]))
    assert data.train.class_names == ["cat", "dog"] and len(data.held_out) == len(data.val) == 1
    with pytest.raises(InputError, match="no TrainDataset"):
        training_data(load_config("yolov3_lite", [f"EvalDataset={source}"]))


def test_a_later_validation_split_is_scored_whole():
    root = lay_out("photos", "photos/{}.xml")
    cfg, held_out = load_config("yolov3_lite", [f"data={root}"]), data_of(root).held_out
    assert len(evaluation_data(cfg, "val", held_out)) == 1
    (root / "photos").rename(root / "val")
    lay_out("train", "train/{}.xml", boxes=OTHER)
    assert len(evaluation_data(cfg, "val", held_out)) == 3


def test_coco_classes_are_numbered_in_the_files_order_as_in_paddledetection():
    write(coco() / "annotations/instances_train.json", coco_text(BOXES, ids=(7, 2)))
    assert data_of("set").train.class_names == ["cat", "dog"]


def test_scores_never_replace_annotations_and_are_never_taken_for_them():
    truth = coco() / "annotations/instances_train.json"
    found = [{"image_id": 0, "category_id": 1, "bbox": [1, 1, 9, 9], "score": 0.5}]
    arguments = "--results", write(Path("found.json"), json.dumps(found)), "--data", "set"
    for flag in "--json", "--report":
        assert "no earlier output" in refused("eval", *arguments, flag, truth)
    for _ in range(2):
        succeed("eval", *arguments, "--json", "set/val_scores.json", "--report", "report.html")
    assert read("set") == (BOXES, "")


def test_converting_names_a_file_whose_name_is_not_utf8():
    root = lay_out("photos", "photos/{}.xml")
    for suffix in ".jpg", ".xml":
        (root / f"photos/a{suffix}").rename(root / "photos" / (os.fsdecode(b"\xd6\xd0") + suffix))
    assert "not UTF-8" in refused("check-data", root, "--to-coco", "out")


def test_a_namesake_in_another_split_is_never_taken():
    lay_out("val", "annotations/instances_val.json")
    (root := coco()).joinpath("val/b.jpg").unlink()
    split = evaluation_data(load_config("yolov3_lite", [f"data={root}"]))
    assert [Path(r.path).relative_to(root).as_posix() for r in split.records] == [
        "val/a.jpg",
        "val/c.jpg",
    ]


def test_classes_follow_their_names_across_splits():
    other = {"e": BOXES["b"], "f": BOXES["c"]}
    lay_out("val", "annotations/instances_val.json", boxes=other)
    write((root := coco()) / "annotations/instances_val.json", coco_text(other, ids=(90, 0)))
    assert read(root) == (BOXES | other, "")
    data = training_data(load_config("yolov3_lite", [f"data={root}"]))
    assert data.train.class_names == data.val.class_names == NAMES


def test_with_no_split_a_seeded_share_is_held_out():
    root = lay_out(".", "{}.xml", boxes={f"im{i}": BOXES["a"] for i in range(20)})
    first, again, other = (
        training_data(load_config("yolov3_lite", [f"data={root}", f"seed={s}"])) for s in (0, 0, 1)
    )
    assert (len(first.train), len(first.val)) == (17, 3)
    assert first.held_out == again.held_out != other.held_out
    moved = load_config("yolov3_lite", [f"data={shutil.move(root, 'moved')}"])
    names = [
        [Path(r.path).name for r in s.records]
        for s in (first.val, evaluation_data(moved, None, first.held_out))
    ]
    assert names[0] == names[1]


def test_trainval_never_validates_on_its_own_images():
    root = lay_out(
        "JPEGImages",
        "Annotations/{}.xml",
        {"ImageSets/Main/trainval.txt": "a\nb\nc\n", "ImageSets/Main/val.txt": "c\n"},
    )
    data = training_data(load_config("yolov3_lite", [f"data={root}"]))
    assert [[Path(r.path).stem for r in s.records] for s in (data.train, data.val)] == [
        ["a", "b"],
        ["c"],
    ]


def stems(split):
    return [Path(record.path).stem for record in split.records]


@pytest.mark.parametrize("described", [False, True])
def test_labelled_yolo_images_in_no_list_are_named(described):
    extras = {"train.txt": "obj/a.jpg", "valid.txt": "obj/b.jpg", "obj.names": "cat\ndog"}
    if described:
        extras["data.yaml"] = "train: train.txt\nval: valid.txt\nnames: [cat, dog]"
    boxes, notes = read(lay_out("obj", "obj/{}.txt", extras))
    assert list(boxes) == ["a", "b"] and "in no split, left out (1)" in notes and "c.jpg" in notes


@pytest.mark.parametrize("described", [False, True])
@pytest.mark.parametrize("share", [os.symlink, shutil.copytree])
def test_one_pool_of_images_under_two_splits(share, described):
    for seed, stem in enumerate(BOXES):
        write_image(Path(f"pool/{stem}.jpg"), seed=seed)
        write(
            Path(f"set/labels/{'val' if stem == 'c' else 'train'}/{stem}.txt"),
            yolo_text(BOXES[stem]),
        )
    Path("set/images").mkdir()
    for name in "train", "val":
        share(Path("pool").absolute(), f"set/images/{name}")
    if described:
        write(Path("set/data.yaml"), "train: images/train\nval: images/val\nnames: [cat, dog]")
    data = data_of("set")
    assert (stems(data.train), stems(data.val)) == (["a", "b"], ["c"])
    assert stems(evaluation_data(load_config("yolov3_lite", ["data=set"]))) == ["c"]


def test_coco_files_that_both_list_every_image():
    root = lay_out("images", "train.json")
    write(root / "train.json", coco_text(BOXES | {"c": []}))
    write(root / "val.json", coco_text(BOXES | {"a": [], "b": []}))
    data = data_of(root)
    assert (stems(data.train), stems(data.val)) == (["a", "b"], ["c"])


def test_linked_splits_with_the_same_labels_are_never_validated_on():
    root = yolo()
    for kind in "images", "labels":
        (root / kind / "val").symlink_to("train")
    write(root / "data.yaml", "train: images/train\nval: images/val\nnames: [cat, dog]")
    data = data_of(root)
    assert sorted(stems(data.train) + stems(data.val)) == ["a", "b", "c"]


def test_a_link_to_a_folder_above_is_not_followed():
    (root := yolo()).joinpath("images/train/val").symlink_to(root)
    assert read(root) == (BOXES, "")


def test_two_pictures_never_share_a_label_file():
    write_image((root := yolo()) / "images/train/a.png", seed=9)
    assert "a.txt: could label" in refused("check-data", root)
    (root / "labels/train/a.txt").rename(root / "labels/train/a.jpg.txt")
    write(root / "labels/train/a.png.txt", yolo_text(BOXES["b"]))
    assert [
        len(r.objects) for r in evaluation_data(load_config("yolov3_lite", ["data=set"])).records
    ] == [2, 1, 1, 1]


@pytest.mark.parametrize("make", [labelme, lambda: lay_out(".", "{}.xml")])
def test_a_stated_name_tells_namesakes_apart_and_the_other_is_named(make):
    write_image((root := make()) / "a.png", seed=9)
    boxes, notes = read(root)
    assert boxes == BOXES and "a.png" in notes and "a.jpg" not in notes


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("{}", "{}"),
        ("JPEGImages/{}", "Annotations/{}"),
        ("{}/images", "{}/labels"),
        ("images/{}/left", "labels/{}/left"),
        ("frames/{}", "notes/{}"),
    ],
)
@pytest.mark.parametrize("suffix", ["xml", "txt", "json"])
def test_folders_that_all_number_their_frames_from_0(images, labels, suffix):
    for number, rows in enumerate(BOXES.values()):
        for frame in "01":
            text = {
                "xml": xml_text(frame, rows),
                "txt": yolo_text(rows),
                "json": labelme_text(frame, rows),
            }
            write_image(Path("set", images.format(f"clip{number}"), f"{frame}.jpg"))
            write(Path("set", labels.format(f"clip{number}"), f"{frame}.{suffix}"), text[suffix])
    records = evaluation_data(load_config("yolov3_lite", ["data=set"])).records
    clips = [
        [part for path in (r.path, r.source) for part in Path(path).parts if "clip" in part]
        for r in records
    ]
    assert clips == [[f"clip{number}"] * 2 for number in (0, 0, 1, 1, 2, 2)]
