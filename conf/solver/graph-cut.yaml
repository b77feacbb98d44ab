defaults:
  - /typed/graph-cut@_here_
