# Benchmark energies of the UAI competitions and OpenGM.
defaults:
  - uai
  - _self_

folder: ${data_dir}/graphs
