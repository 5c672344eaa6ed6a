"""What a tracked run takes from its process: metrics, config, output, rank, and how it ends."""
