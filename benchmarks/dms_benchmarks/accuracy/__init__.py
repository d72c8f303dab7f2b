"""The `bench-accuracy` command: accuracy on labelled datasets and videos."""
