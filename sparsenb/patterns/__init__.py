"""What detectors add to an image beside random noise, and the corrections that take it out of the pixels."""
