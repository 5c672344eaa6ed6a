"""MLflow's tracking API, so that MLflow's client can log to this server."""
