"""What stays in a movie is learned from a whole run of frames, and the method gets only what changes."""
