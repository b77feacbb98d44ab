# Coronal slices of BrainWeb, cut and labelled like those of IBSR.
defaults:
  - /typed/ibsr_stand_in@_here_
  - _self_

folder: ${data_dir}/brainweb
noise: 3
slices: [100, 108, 116, 124, 132, 140, 148, 156]
shape: [141, 149]
