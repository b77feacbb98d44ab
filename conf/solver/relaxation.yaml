defaults:
  - /typed/relaxation@_here_
