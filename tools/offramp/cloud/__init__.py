"""`offramp cloud`: the files for a server that runs the broker, workers and hub, and for each gateway."""
