"""Selection of the fastest backend and precision whose outputs are correct."""
