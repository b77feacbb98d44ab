# The Montgomery County radiographs as their publisher lays them out: CXR_png/ and ManualMask/.
defaults:
  - /typed/montgomery_download@_here_
  - _self_

folder: ${data_dir}/MontgomerySet
num_train: 50
num_test: 20
side: 256
