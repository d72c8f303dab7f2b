"""`bench-daemon`: the CPU use, memory growth and alert latency of the whole daemon."""
