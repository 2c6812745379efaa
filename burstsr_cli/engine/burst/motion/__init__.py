"""How each frame moved against the reference."""
