"""What the operators on large sparse graphs share: their orderings, and how a GPU cuts a hub into chunks."""
