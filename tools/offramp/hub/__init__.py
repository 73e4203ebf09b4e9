"""`offramp hub`: the fleet, its alerts and its uncertain samples. Start reading at daemon.py."""
