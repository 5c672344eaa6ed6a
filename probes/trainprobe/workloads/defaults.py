"""What is assumed where a workload does not say."""

#: The real run's length, in optimizer steps.
ASSUMED_STEPS = 10_000
