# `python dataset/voc/download_voc.py` fetches VOC 2007 and 2012, and writes the lists.
metric: VOC
map_type: 11point
num_classes: 20

TrainDataset: {name: VOCDataSet, dataset_dir: dataset/voc, anno_path: trainval.txt, label_list: label_list.txt}
EvalDataset: {name: VOCDataSet, dataset_dir: dataset/voc, anno_path: test.txt, label_list: label_list.txt}
