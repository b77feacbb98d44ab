# @package _global_
defaults:
  - /typed/cut@experiment
  - /data: shapes
  - _self_

repeats: 3

experiment:
  # Strokes are drawn on the true labels as lines, crosses or skeletons, unless `seeds` names a folder of yours.
  strokes: lines
  seeds: null
  smoothness: 1.0
  appearance: 1.0
