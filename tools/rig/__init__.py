"""Brokers, processes, tiny models and stand-ins, for the tests and the benchmarks alike. It is not installed."""
