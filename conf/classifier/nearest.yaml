defaults:
  - /typed/knn@_here_
