"""What the Triton backends share: launching, tile sizes and device functions."""
