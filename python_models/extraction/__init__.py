"""From raw videos and images to feature files, with pretrained models."""
