# @package _global_
defaults:
  - /typed/classify@experiment
  - /data: montgomery
  - /classifier: nearest
  - _self_

repeats: 1

experiment:
  title: Loog and van Ginneken, Table 2 and Fig. 2
  paper: table_2
  radii: [0, 1, 1.5, 2]
  context_radii: [1]
  wide_tests: 3
  wide_radius: 2
  position: true
  feature: null
  order: random
  max_steps: 100
