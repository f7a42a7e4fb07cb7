"""Reading from servers and archives."""
