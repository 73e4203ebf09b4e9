"""One trainer for every kind of input. A kind supplies a `Recipe`; `run.py` takes it from there to a bundle."""
