"""What is assumed of a workload that does not say."""

#: The real run's length.
ASSUMED_STEPS = 10_000
