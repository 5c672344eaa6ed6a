"""The trial, the library's one unit of training: its spec, its result, and what runs it."""
