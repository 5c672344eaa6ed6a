"""Probing a user's command: start it, reach its ranks, and write the advice as a command."""
