# Loog and van Ginneken's artificial images. At this SNR, plain classification with r = 1 errs about 25%.
defaults:
  - /typed/shapes@_here_
  - _self_

num_train: 20
num_test: 10
snr: 0.75
shape: [125, 125]
