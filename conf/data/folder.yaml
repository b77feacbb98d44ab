# Your own images and labels. A count of null takes all there are, or splits them five to two.
defaults:
  - /typed/labelled@_here_
  - _self_

folder: ???
num_train: null
num_test: null
source: your own images
