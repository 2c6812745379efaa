"""Bursts made from photos: batched, on any device, and the same code for `synth` and for training."""
