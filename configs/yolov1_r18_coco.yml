_BASE_: [_base_/yolov1_long.yml, _base_/coco.yml]
