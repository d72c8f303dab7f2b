"""Driver state and alerts. Nothing here does I/O or reads a clock, so a replay equals a live run."""
