"""Connections, the schema's version, and disk space."""
