"""Uncertain samples: the outbox that keeps them, the requests that carry them, and the replies that finish them."""
