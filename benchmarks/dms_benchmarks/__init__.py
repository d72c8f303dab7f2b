"""The latency, accuracy and daemon benchmarks."""
