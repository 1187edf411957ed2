"""The image family's batches, scores, answers and drawing."""
