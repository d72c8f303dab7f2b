"""`bench-alerts`: scores events against labelled clips, recordings and simulated drivers."""
