"""The `dms-train` command: datasets, networks, losses and the training loop."""
