"""The HTTP server: /metrics, /healthz and the dashboard. Imported only where `[http]` is set."""
