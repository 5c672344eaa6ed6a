"""A study: which trials to run, and what they show. It trains nothing, and needs no torch."""
