"""Chooses what to classify in a camera's frames. It is given frames and their times, and does no I/O."""
