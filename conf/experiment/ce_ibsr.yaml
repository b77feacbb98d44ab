# @package _global_
defaults:
  - /typed/compare@experiment
  - /data: ibsr
  - /energy: potts
  - /solver: ce
  - /solver@baselines.bp: bp
  - /solver@baselines.trw: trw
  - /solver@baselines.tiled-ce: tiled-ce
  - _self_

experiment:
  title: Wu and Chung, Table 3
  paper: table_3
  crop: 40
  vary: {}
