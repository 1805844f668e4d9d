"""Time and memory, beside peers: `python -m benchmarks.speed`."""
