"""Depth denoising by a structured prediction energy network (SPEN; Belanger, Yang and McCallum 2017)."""
