"""Labels that are easy to misread. Each must give the right boxes, or be named."""

import json
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from ppdet_yolo import InputError, load_config
from ppdet_yolo.data.classes import for_model
from ppdet_yolo.data.splits import evaluation_data
from tests.helpers import refused, succeed, write, write_image
from tests.sets import (
    BOXES,
    coco,
    edit,
    labelme,
    labelme_text,
    lay_out,
    read,
    voc,
    xml_text,
    yolo,
    yolo_text,
)

FIRST = r'"bbox": \[12, 8, 36, 24\]'


def split_of(root):
    return evaluation_data(load_config("yolov3_lite", [f"data={root}"]))


@pytest.mark.parametrize("degrees", [0, 10, 90, 200.5])
def test_turned_boxes_give_their_hull(degrees):
    points = cv2.boxPoints(((30, 20), (36, 24), degrees))
    expected = pytest.approx([*points.min(0), *points.max(0)], abs=0.02)
    cvat = f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
    angle = f"<angle>{np.radians(degrees)}</angle>"
    turned = f"<robndbox><cx>30</cx><cy>20</cy><w>36</w><h>24</h>{angle}</robndbox>"
    for new in rf"{cvat}\g<0>", turned:
        edit(root := voc(), "*/a.xml", "<bndbox><xmin>12.*</bndbox>", new)
        assert list(read(root)[0]["a"][0][1:]) == expected
    edit(root := coco(), "*/*.json", FIRST, rf'\g<0>, "attributes": {{"rotation": {degrees}}}')
    assert list(read(root / "annotations/instances_train.json")[0]["a"][0][1:]) == expected


@pytest.mark.parametrize(
    ("make", "pattern", "old", "new"),
    [
        (coco, "*/*.json", FIRST, r'\g<0>, "ignore": 1'),
        (coco, "*/*.json", FIRST, r'\g<0>, "attributes": {"ignore": true}'),
        (voc, "*/a.xml", "<name>cat</name>", r"\g<0><ignore>1</ignore>"),
        (labelme, "a.json", '"label": "cat"', r'\g<0>, "flags": {"ignore": true}'),
    ],
)
def test_ignored_boxes_are_no_targets(make, pattern, old, new):
    edit(root := make(), pattern, old, new)
    assert split_of(root).records[0].trainable["box"].tolist() == [[48, 16, 84, 56]]


@pytest.mark.parametrize("absent", ['"bbox": []', '"bbox": null', '"area": 1'])
def test_a_coco_annotation_with_no_box(absent):
    edit(root := coco(), "*/*.json", FIRST, absent)
    boxes, notes = read(root)
    assert boxes == BOXES | {"a": BOXES["a"][1:]} and "no box, left out (1)" in notes
    edit(root := coco(), "*/*.json", FIRST, absent + ', "segmentation": [[12, 8, 48, 9, 20, 32]]')
    assert read(root) == (BOXES, "")


@pytest.mark.parametrize("labels", ["{}.xml", "{}.txt", "all.json"])
def test_repeated_boxes_count_once_and_two_classes_are_named(labels):
    twice = [*BOXES["c"], ("dog", *BOXES["c"][0][1:])]
    root = lay_out(
        ".", labels, {"classes.txt": "cat\ndog"}, BOXES | {"a": BOXES["a"] * 2, "c": twice}
    )
    boxes, notes = read(root)
    assert boxes == BOXES | {"c": twice}
    assert re.search(r"counted once \(2\): \S*/a\.", notes) and re.search(
        r"one class.*\(1\): \S*/c\.", notes
    )


def test_an_image_that_is_listed_twice_counts_once():
    root = lay_out("JPEGImages", "Annotations/{}.xml", {"ImageSets/Main/val.txt": "a\nb\na\nc"})
    assert len(split_of(root)) == 3


def with_keypoints(rows, offsets, visibility=""):
    lines = []
    for line in yolo_text(rows).splitlines():
        x, y, w, h = map(float, line.split()[1:])
        lines.append(
            line + "".join(f" {x + dx * w} {y + dy * h}{visibility}" for dx, dy in offsets)
        )
    return "\n".join(lines)


@pytest.mark.parametrize("visibility", ["", " 2"])
@pytest.mark.parametrize("count", [1, 2, 4, 17])
def test_pose_rows_are_never_read_as_polygons(count, visibility):
    root, offsets = yolo(), np.random.default_rng(0).uniform(-0.5, 0.5, (count, 2))
    for stem, rows in BOXES.items():
        write(root / f"labels/train/{stem}.txt", with_keypoints(rows, offsets, visibility))
    try:
        assert read(root)[0] == BOXES
    except InputError as error:
        assert "kpt_shape" in str(error) and not visibility
    edit(root, "data.yaml", "names", f"kpt_shape: [{count}, 2]\nnames")
    assert read(root) == (BOXES, "")


@pytest.mark.parametrize("seed", range(10))
def test_turned_rectangles_are_never_read_as_pose(seed):
    root, rng, expected = yolo(), np.random.default_rng(seed), {}
    for stem in BOXES:
        points = cv2.boxPoints(
            (rng.uniform(0.3, 0.6, 2), rng.uniform(0.05, 0.3, 2), rng.uniform(0, 90))
        )
        write(root / f"labels/train/{stem}.txt", "0 " + " ".join(map(str, points.ravel())))
        expected[stem] = np.array([*points.min(0), *points.max(0)]) * (96, 64, 96, 64)
    for stem, [(_, *box)] in read(root)[0].items():
        assert box == pytest.approx(expected[stem], abs=0.01)


def test_labelmes_shapes():
    shapes = [
        {"label": "circle", "shape_type": "circle", "points": [[30, 30], [36, 38]]},
        {"label": "old", "points": [[1, 2], [9, 3], [4, 20]]},
        {"label": "four", "shape_type": "rectangle", "points": [[5, 6], [50, 6], [50, 9], [5, 9]]},
        {
            "label": "parts",
            "shape_type": "polygon",
            "group_id": 1,
            "points": [[1, 1], [5, 1], [5, 5]],
        },
        {"label": "nose", "shape_type": "point", "points": [[3, 3]]},
        {
            "label": "parts",
            "shape_type": "polygon",
            "group_id": 1,
            "points": [[20, 9], [30, 9], [25, 40]],
        },
        {"label": "__ignore__", "shape_type": "rectangle", "points": [[0, 0], [9, 9]]},
    ]
    root = labelme({"a": []})
    write(root / "a.json", labelme_text("a", [], shapes=shapes))
    write(root / "settings.json", '{"theme": "dark"}')
    boxes, notes = read(root)
    assert boxes["a"] == [
        ("circle", 20, 20, 40, 40),
        ("old", 1, 2, 9, 20),
        ("four", 5, 6, 50, 9),
        ("parts", 1, 1, 30, 40),
    ]
    assert "Points, lines" in notes and "__ignore__" in notes


@pytest.mark.parametrize("name", ["{}.jpg", "0a1b2c3d-{}", "12345678__{}", "0a1b2c3d-{}.jpg"])
@pytest.mark.parametrize("suffix", ["txt", "xml"])
def test_label_files_as_tools_name_them(name, suffix):
    boxes = BOXES | {"my photo (2)": BOXES["b"]}
    root = lay_out("images", f"labels/{{}}.{suffix}", {"classes.txt": "cat\ndog"}, boxes)
    for stem in boxes:
        uploaded = stem if name == "{}.jpg" else stem.replace(" photo (2)", "_photo_2")
        (root / f"labels/{stem}.{suffix}").rename(root / f"labels/{name.format(uploaded)}.{suffix}")
    assert read(root) == (boxes, "")


def test_a_count_with_no_names():
    edit(root := yolo(), "data.yaml", "names.*", "nc: 3")
    assert split_of(root).class_names == ["0", "1", "2"]
    write(root / "classes.txt", "cat\ndog\nhen")
    assert read(root) == (BOXES, "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("doctype", ['[<!ENTITY e "g">]', 'SYSTEM "other.dtd"'])
def test_entities_are_refused_in_any_encoding(encoding, doctype):
    text = f"<!DOCTYPE annotation {doctype}>" + xml_text("b", BOXES["b"]).replace("dog", "do&e;")
    write((root := lay_out(".", "{}.xml")) / "b.xml", text.encode(encoding))
    assert "b.xml: uses XML entities" in refused("check-data", root)


def test_undeclared_encodings_are_named_and_not_guessed():
    write(
        (root := lay_out(".", "{}.xml")) / "b.xml",
        xml_text("b", [("狗", 1, 1, 9, 9)]).encode("gbk"),
    )
    assert re.search("b.xml.*Save it as UTF-8", refused("check-data", root))


@pytest.mark.parametrize("orientation", [3, 6])
def test_turned_photos_whose_labels_cannot_tell_are_named(orientation):
    path, exif = (root := yolo()) / "images/train/a.jpg", Image.Exif()
    exif[0x0112] = orientation
    Image.open(path).save(path, exif=exif)
    assert re.search(r"EXIF rotation.*\(1\): \S*a.jpg", read(root)[1])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("boxes.csv", "filename,xmin", "boxes.csv: boxes in a CSV"),
        ("export.json", json.dumps([{"data": {}}]), "export.json: JSON of another kind"),
        ("annotations.xml", "<annotations></annotations>", "annotations.xml: XML of another kind"),
        ("labels.zip", "PK", "labels.zip: an archive"),
    ],
)
def test_labels_of_another_kind_are_named(name, content, message):
    write_image(Path("set/a.jpg"))
    write(Path("set", name), content)
    assert message in refused("check-data", "set")


def test_a_missing_image_is_not_called_kept():
    root = lay_out(
        "obj",
        "obj/{}.txt",
        {"train.txt": "obj/a.jpg\nobj/b.jpg\nobj/c.jpg\nobj/gone.jpg", "obj.names": "cat\ndog"},
    )
    notes = read(root)[1]
    assert notes.count("gone.jpg") == 1 and "kept" not in notes


def test_an_unknown_class_is_blamed_on_a_file_that_holds_it():
    split = split_of(lay_out(".", "{}.xml", boxes=BOXES | {"z": [("hen", 1, 1, 9, 9)]}))
    with pytest.raises(InputError, match=r"z.xml: has the class 'hen'"):
        for_model(split, ["cat", "dog"], False)


def test_many_problems_show_a_few_of_each_kind():
    root = lay_out(
        ".", "{}.txt", {"classes.txt": "cat\ndog"}, {f"im{i}": BOXES["a"] for i in range(120)}
    )
    for i in range(60):
        (root / f"im{i}.txt").unlink()
    assert "55 more" in succeed("check-data", root)
    assert succeed("check-data", root, "--all").count(".jpg\n") > 60
    for i in range(60, 119):
        write(root / f"im{i}.txt", f"0 {i} 20 30 40")
    write(root / "im119.txt", "7 .5 .5 .1 .1")
    output = refused("check-data", root)
    assert len(output.splitlines()) < 30 and "60 faults" in output and "im119.txt" in output
