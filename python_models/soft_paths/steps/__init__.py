"""`form=steps`: each word is a step."""
