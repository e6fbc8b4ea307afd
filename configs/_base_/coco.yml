# `python dataset/coco/download_coco.py` fetches it.
metric: COCO
num_classes: 80

TrainDataset:
  name: COCODataSet
  dataset_dir: dataset/coco
  image_dir: train2017
  anno_path: annotations/instances_train2017.json

EvalDataset:
  name: COCODataSet
  dataset_dir: dataset/coco
  image_dir: val2017
  anno_path: annotations/instances_val2017.json
