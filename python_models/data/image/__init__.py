"""Questions about images, their regions, parses and attention priors."""
