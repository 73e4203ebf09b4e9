"""Benchmarks. From `tools/`, run `python -m bench` or `python -m bench.NAME`. They start daemons with `rig.site`."""

import gateway  # noqa: F401  (turns ONNX Runtime's telemetry off)
