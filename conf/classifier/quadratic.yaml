defaults:
  - /typed/quadratic@_here_
