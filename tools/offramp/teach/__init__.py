"""`offramp teach`: a gateway bundle and a worker bundle, from words or from a few examples."""
