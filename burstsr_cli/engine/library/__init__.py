"""The public calls: they check the arguments, and take arrays or tensors, in any layout, and batches."""
