"""COCO 2017 (cocodataset.org), about 20 GB. Its terms of use apply."""

import sys
from pathlib import Path

from ppdet_yolo.cli.download import main

SITE = "http://images.cocodataset.org"
ARCHIVES = {
    f"{SITE}/annotations/annotations_trainval2017.zip": "f4bbac642086de4f52a3fdda2de5fa2c",
    f"{SITE}/zips/val2017.zip": "442b8da7639aecaf257c1dceb8ba8c80",
    f"{SITE}/zips/train2017.zip": "cced6f7f71b7629ddf16f17bbcfab6b2",
}

if __name__ == "__main__":
    sys.exit(main(ARCHIVES, Path(__file__).parent))
