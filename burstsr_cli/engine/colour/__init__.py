"""The camera pipeline and white balance."""
