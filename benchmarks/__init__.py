"""Speed and memory, measured for docs/benchmarks.md."""
