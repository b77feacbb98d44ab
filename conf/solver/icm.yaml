defaults:
  - /typed/icm@_here_
