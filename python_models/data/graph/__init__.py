"""Questions about scene graphs."""
