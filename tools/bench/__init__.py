"""Benchmarks. Run one from `tools/` as `python -m bench.NAME`."""

import gateway  # noqa: F401  (turns ONNX Runtime's telemetry off)
