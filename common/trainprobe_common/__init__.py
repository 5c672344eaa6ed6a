"""What the server, the worker and the client share: schemas, limits, settings and the broker."""
