"""The training loop and run folders. They know no particular model."""
