"""Benchmarks. Run one from `tools/` as `python -m bench.NAME`. They start brokers and daemons with `tests.rig`."""

import gateway  # noqa: F401  (turns ONNX Runtime's telemetry off)
