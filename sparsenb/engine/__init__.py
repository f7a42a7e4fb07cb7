"""From settings and a way to read pixels to any window of the result."""
