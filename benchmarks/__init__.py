"""Measurements of speed and memory. `python -m benchmarks` runs them, and docs/figures.md has the results."""
