"""A launched command: `launch` sees one through, `supervisor` holds its process, `inbox` hears
what it logs, `output` keeps its files, and `starting` and `watching` run inside it."""
