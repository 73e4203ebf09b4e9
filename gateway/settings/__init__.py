"""What the gateway and worker files may say, and how they are read."""
