"""Camera calibration data and its perceptual measure (Hold-Geoffroy et al. 2023)."""
