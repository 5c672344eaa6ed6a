"""The background threads, which expire leases, clean up, send alerts and schedule studies."""
