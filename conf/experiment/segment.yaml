# @package _global_
defaults:
  - /typed/segment@experiment
  - /data: shapes
  - _self_

experiment:
  # With null, as many as the true labels have, or 3.
  num_classes: null
  # With null, `segment` chooses.
  weight: null
  bias_degree: null
  partial_volume: null
