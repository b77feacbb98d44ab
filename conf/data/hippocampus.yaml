# T1 crops, with 1 and 2 for the anterior and posterior hippocampus.
defaults:
  - folder
  - _self_

folder: ${data_dir}/hippocampus
source: Task04 of the Medical Segmentation Decathlon from http://medicaldecathlon.com
