"""Video files in the commands. They go through the gateway's own looking, learning and events, on their own clock."""
