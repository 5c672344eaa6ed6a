"""Deliver each event to the server exactly once, through a spool file on disk."""
