defaults:
  - /typed/svm@_here_
