defaults:
  - /typed/knn@_here_
  - _self_

k: 5
