"""`form=slots` and `form=paper`: paths of a fixed length, whose edges a hidden layer scores."""
