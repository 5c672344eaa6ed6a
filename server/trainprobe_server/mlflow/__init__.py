"""MLflow's tracking protocol, so that its client and the frameworks that use it report here."""
