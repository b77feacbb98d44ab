# @package _global_
defaults:
  - /typed/compare@experiment
  - /data: patterns
  - /energy: potts
  - /solver: tiled-ce
  - _self_

experiment:
  title: Energy minimisation
  paper: null
  crop: null
  vary: {}
