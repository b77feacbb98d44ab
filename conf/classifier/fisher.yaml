defaults:
  - /typed/fisher@_here_
