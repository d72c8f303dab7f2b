"""Runs the networks on an image, and decodes their outputs into face measurements."""
