defaults:
  - /typed/annealing@_here_
