defaults:
  - /typed/mlp@_here_
