"""Measurements beyond `vrkernels bench`. Run each from the repository: `python -m benchmarks.NAME`."""
