"""`Tune` beside general tuners, on workloads that shaped none of its rules."""
