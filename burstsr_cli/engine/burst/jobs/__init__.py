"""Merging from files to files, as `burstsr infer` does."""
