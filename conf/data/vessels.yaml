# Vessel trees of the size of Wu and Chung's angiograms.
defaults:
  - /typed/vessels@_here_
  - _self_

count: 8
snr: 2
shape: [308, 355]
