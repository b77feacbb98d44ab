# Skull-stripped T1 brains, a folder each, with 1, 2 and 3 for CSF, grey and white matter.
defaults:
  - scans
  - _self_

folder: ${data_dir}/oasis
images: t1.nii.gz
labels: labels.nii.gz
source: the OASIS scans of the MICCAI 2012 Multi-Atlas Labeling set, with their labels grouped into tissues
