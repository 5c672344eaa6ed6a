"""What the server, the worker and the client all need: bodies, limits, settings and the broker."""
