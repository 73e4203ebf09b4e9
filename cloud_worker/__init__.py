"""The cloud worker: batches the requests of gateways, runs a large model, and replies with its scores."""
