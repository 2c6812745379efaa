"""Burst super-resolution: network, motion, merging, synthesis and scores."""
