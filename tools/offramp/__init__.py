"""The `offramp` command and the operator's tools."""

import gateway  # noqa: F401  (turns ONNX Runtime's telemetry off before any tool can import it)
