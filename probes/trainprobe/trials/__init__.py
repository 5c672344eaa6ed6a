"""Trials, the short training runs that probes ask for: their specs, results and runners."""
