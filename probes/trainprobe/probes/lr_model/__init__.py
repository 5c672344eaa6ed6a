"""From short trainings, and what is known of the real run, to a distribution of its best rate."""
