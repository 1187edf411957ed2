"""`vrkernels tune`: measures backends and tiles on this device, for `auto` to follow."""
