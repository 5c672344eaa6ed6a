"""The database, which holds all state. Functions that take a session run in its transaction."""
