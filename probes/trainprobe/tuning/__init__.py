"""Studies: the space, which trials to run, and what they show. Only `training/` needs torch."""
