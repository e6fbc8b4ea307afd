"""Pascal VOC 2007 and 2012, about 3 GB, with the lists that the VOC configs read."""

import sys
from pathlib import Path

from ppdet_yolo.cli.download import main
from ppdet_yolo.files import read_lines, read_text, write_text

SITE = "http://host.robots.ox.ac.uk/pascal/VOC"
ARCHIVES = {
    f"{SITE}/voc2007/VOCtrainval_06-Nov-2007.tar": "c52e279531787c972589f7e41ab4ae64",
    f"{SITE}/voc2007/VOCtest_06-Nov-2007.tar": "b6e924de25625d8de591ea690078ad9f",
    f"{SITE}/voc2012/VOCtrainval_11-May-2012.tar": "6cd6e144f989b92b3379bac3b3de84fd",
}
YEARS = {"trainval": ("VOC2007", "VOC2012"), "test": ("VOC2007",)}


def write_lists(folder: Path) -> None:
    lists = {"label_list.txt": read_text(Path(__file__).with_name("label_list.txt"))}
    for split, years in YEARS.items():
        lines = [
            f"VOCdevkit/{year}/JPEGImages/{stem}.jpg VOCdevkit/{year}/Annotations/{stem}.xml\n"
            for year in years
            for stem in read_lines(folder / f"VOCdevkit/{year}/ImageSets/Main/{split}.txt")
        ]
        lists[f"{split}.txt"] = "".join(lines)
    for name, text in lists.items():
        if not (folder / name).exists():
            write_text(folder / name, text)


if __name__ == "__main__":
    sys.exit(main(ARCHIVES, Path(__file__).parent, write_lists))
