"""Getting each event to the server exactly once, through a spool on disk."""
