"""`load`, `train`, `evaluate` and `Predictor`, over the table of families."""
