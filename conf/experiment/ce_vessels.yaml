# @package _global_
defaults:
  - /typed/compare@experiment
  - /data: vessels
  - /energy: potts
  - /solver: ce
  - /solver@baselines.bp: bp
  - /solver@baselines.graph-cut: graph-cut
  - /solver@baselines.tiled-ce: tiled-ce
  - _self_

experiment:
  title: Wu and Chung, section 3.3 and Fig. 2
  paper: section_3_3
  crop: 40
  vary: {}
