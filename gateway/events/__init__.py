"""Results become events: one when a thing appears or a state begins, and one when it ends."""
