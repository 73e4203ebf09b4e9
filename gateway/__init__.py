"""The edge gateway: samples in over MQTT, labels out, and the cloud for those it is unsure of."""

import os

__version__ = "0.1.0"

# ONNX Runtime reads this as it loads, and otherwise reports to its maker. Every entry point imports this package first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# numpy's own threads would spin on every core between the small matrix products of a lane.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
