# @package _global_
defaults:
  - /typed/classify@experiment
  - /data: shapes
  - /classifier: nearest
  - _self_

repeats: 1

experiment:
  title: Iterated contextual pixel classification
  paper: null
  radii: [1]
  context_radii: [1]
  wide_tests: null
  wide_radius: null
  position: false
  feature: null
  order: random
  max_steps: 100
