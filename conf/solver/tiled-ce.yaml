defaults:
  - /typed/tiled-ce@_here_
