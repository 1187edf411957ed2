"""What every other folder may use: errors, text, settings, `Answer` and the `Family` record."""
