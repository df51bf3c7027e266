"""Benchmarks of mlpbench itself, and of c-tuned, for the figures in docs/performance.md."""
