"""Upload and download a run's files."""
