"""Published data sets, in their own layouts."""
