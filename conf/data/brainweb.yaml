# Axial slices of BrainWeb in four classes. Noise is in percent of white matter.
defaults:
  - /typed/brainweb@_here_
  - _self_

folder: ${data_dir}/brainweb
noise: [3, 5, 7, 9]
slices: [75, 95]
