"""What a tracked run records from its process: metrics, config, console output and exit status."""
