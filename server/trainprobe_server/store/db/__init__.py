"""Connections, the schema's version, and room on the disk."""
