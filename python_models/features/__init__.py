"""Makes features from raw media and text. Only this folder downloads pretrained models."""
