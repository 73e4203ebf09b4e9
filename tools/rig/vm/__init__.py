"""Offramp under systemd, in a virtual machine. `scripts/test-systemd` runs it; start at checks.py."""
