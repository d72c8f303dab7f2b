"""The `bench-latency` command: per-frame latency, cold start time and memory."""
