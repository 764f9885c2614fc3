"""capblocks beside conventional implementations. Run ``python -m benchmarks --help``."""
