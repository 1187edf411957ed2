"""The video family's batches, loss, scores, answers and drawing."""
