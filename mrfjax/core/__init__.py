"""What every algorithm here builds on: grids, checks, the one loop, sharding and the workarounds for XLA."""
