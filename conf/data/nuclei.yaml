# Microscope images, with 1 for any nucleus.
defaults:
  - folder
  - _self_

folder: ${data_dir}/nuclei
source: BBBC038 from https://bbbc.broadinstitute.org/BBBC038, with each image's masks merged
