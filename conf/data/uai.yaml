# Every .uai, .uai.gz and .npz file in a folder.
defaults:
  - /typed/networks@_here_
  - _self_

folder: ${data_dir}/uai
