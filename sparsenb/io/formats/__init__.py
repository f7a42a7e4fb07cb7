"""One module or folder for each format. `sparsenb.io.registry` finds them, and says what they declare."""
