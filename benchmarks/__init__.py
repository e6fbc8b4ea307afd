"""What scripts/benchmark.py measures. Each measurement runs in a process of its own."""
