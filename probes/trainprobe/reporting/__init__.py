"""A probe's events, the report built from them, and ways to show it. Nothing here needs torch."""
