# @package _global_
defaults:
  - /typed/classify@experiment
  - /data: shapes
  - /classifier: nearest
  - _self_

repeats: 1

experiment:
  title: Loog and van Ginneken, Table 1 and Fig. 1
  paper: table_1
  radii: [1, 1.5, 2, 2.5]
  context_radii: [1, 1.5, 2]
  wide_tests: 1
  wide_radius: null
  position: false
  feature: null
  order: random
  max_steps: 100
