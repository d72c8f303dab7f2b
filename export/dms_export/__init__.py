"""Converts trained models to validated, quantized model bundles."""
