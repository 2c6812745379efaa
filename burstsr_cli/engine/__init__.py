"""The library under the commands. It knows nothing of the terminal, and reports through a `Reporter`."""
