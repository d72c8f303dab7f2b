"""Reads, writes and locates camera profiles."""
