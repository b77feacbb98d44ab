# The stereo energies of the Middlebury MRF benchmark, as .npz files.
defaults:
  - uai
  - _self_

folder: ${data_dir}/middlebury
