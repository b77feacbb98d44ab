defaults:
  - /typed/mean-field@_here_
