# Drawn shapes that the package makes on first use. --data replaces them.
TrainDataset: {name: SampleDataSet, split: train}
EvalDataset: {name: SampleDataSet, split: val}
