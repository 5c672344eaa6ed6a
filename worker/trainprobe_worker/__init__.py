"""The worker: a Celery process for each slot, and a fresh job process for each run."""
