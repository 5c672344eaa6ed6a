"""How many runs `--guard` saves, and whether it leaves healthy ones alone."""
