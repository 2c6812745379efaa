"""From frames to one linear picture."""
