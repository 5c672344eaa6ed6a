"""A launched command: `launch` sees one through, `supervisor` holds its process, and `inbox` hears
what it logs."""
