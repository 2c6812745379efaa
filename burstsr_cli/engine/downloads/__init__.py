"""Fetching and installing the data sets and weights that cannot ship with the package."""
