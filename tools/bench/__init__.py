"""Benchmarks. Run one from `tools/` as `python -m bench.NAME`."""
