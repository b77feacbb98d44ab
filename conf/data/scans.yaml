# Your own whole scans: each file that matches `images`, and perhaps the file `labels` beside it.
defaults:
  - /typed/scans@_here_
  - _self_

folder: ???
images: "*"
labels: null
count: null
source: your own scans
