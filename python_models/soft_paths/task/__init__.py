"""The soft-path family's batches, loss, scores, answers and drawing."""
