defaults:
  - /typed/trw-cut@_here_
