# @package _global_
defaults:
  - /typed/compare@experiment
  - /data: patterns
  - /energy: potts
  - /solver: ce
  - /solver@baselines.bp: bp
  - /solver@baselines.graph-cut: graph-cut
  - _self_

experiment:
  title: Wu and Chung, Table 1 and Fig. 1
  paper: table_1
  crop: null
  vary: {}
