"""The linear correction: its samples, its fit and its plot."""
