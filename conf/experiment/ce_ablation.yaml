# @package _global_
defaults:
  - /typed/ablate@experiment
  - /data: hard_patterns
  - /energy: potts
  - /solver: ce
  - /solver@baselines.graph-cut: graph-cut
  - _self_

# Each list varies one thing, and leaves the rest as in `solver`.
experiment:
  rho: [0.01, 0.02, 0.05, 0.1, 0.2]
  samples_per_site: [1, 2, 5, 10]
  starts: [uniform, likeliest, unlikeliest, constant, random]
  # The probability that a start moves from the uniform distribution to its own labels.
  start_share: 0.5
  annealing_sweeps: [10, 100, 1000]
