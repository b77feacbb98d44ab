defaults:
  - /typed/ce@_here_
