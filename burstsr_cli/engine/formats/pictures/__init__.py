"""Developed pictures (JPEG, HEIC, PNG, TIFF, WebP, BMP) with their colour profile and EXIF: in and out."""
