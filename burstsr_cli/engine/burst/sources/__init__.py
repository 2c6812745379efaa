"""Where a burst comes from, and how its merge becomes a file. The merge between knows of neither."""
