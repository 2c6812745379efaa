"""Predictions against their truth, and the challenge's rules for them."""
