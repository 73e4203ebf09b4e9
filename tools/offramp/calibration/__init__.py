"""Fits a bundle's temperatures, cloud rungs and plans to the user's data."""
