"""What a sensor leaves in the same place in every frame: a grain of offsets and gains, and bad pixels."""
