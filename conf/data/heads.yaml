# Whole heads, with no labels.
defaults:
  - scans
  - _self_

folder: ${data_dir}/heads
