"""Small workloads whose real run and short trials are recorded at every rate."""
