# A coronal slice of each of the first IBSR subjects, in three classes.
defaults:
  - /typed/ibsr@_here_
  - _self_

folder: ${data_dir}/ibsr
count: 8
shape: [141, 149]
