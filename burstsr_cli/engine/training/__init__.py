"""One training loop for every task. Using a model never imports this package."""
