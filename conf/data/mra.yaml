# Every angiogram in a folder. A volume gives its axial maximum intensity projection.
defaults:
  - /typed/angiograms@_here_
  - _self_

folder: ${data_dir}/mra
