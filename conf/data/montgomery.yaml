# Chest radiographs with labels 0, 1 and 2 for the background and the two lungs.
defaults:
  - /typed/labelled@_here_
  - _self_

folder: ${data_dir}/montgomery
num_train: 50
num_test: 20
source: >-
  the Montgomery County set from https://data.lhncbc.nlm.nih.gov/public/Tuberculosis-Chest-X-ray-Datasets/,
  which data=montgomery_download reads as it comes
