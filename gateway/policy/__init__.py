"""From readings to a plan, and the data budget. All but `governor.py` is pure, and is told the time."""
