# @package _global_
defaults:
  - /typed/minimise@experiment
  - /data: uai
  - /solver: trw-cut
  - /solver@baselines.icm: icm
  - _self_
