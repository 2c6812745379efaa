"""Files and folder layouts."""
