"""Shapes, baselines and measurements, shared by `vrkernels bench` and `benchmarks/`."""
