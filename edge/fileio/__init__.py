"""Reads and writes files, with error messages that give the path and a remedy."""
