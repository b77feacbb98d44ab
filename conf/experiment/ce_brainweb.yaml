# @package _global_
defaults:
  - /typed/compare@experiment
  - /data: brainweb
  - /energy: potts
  - /solver: ce
  - /solver@baselines.bp: bp
  - /solver@baselines.trw: trw
  - /solver@baselines.tiled-ce: tiled-ce
  - _self_

experiment:
  title: Wu and Chung, Table 2
  paper: table_2
  crop: 40
  vary: {}
