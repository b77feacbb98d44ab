defaults:
  - /typed/bp@_here_
