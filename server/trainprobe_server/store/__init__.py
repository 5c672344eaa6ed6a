"""The database, which is the only truth. Functions here work inside a caller's transaction."""
