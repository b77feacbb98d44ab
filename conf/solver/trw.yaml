defaults:
  - /typed/trw@_here_
