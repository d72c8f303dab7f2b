"""Labelled face images in the labels.jsonl format."""
