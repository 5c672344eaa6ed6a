"""The batch-size probes against sweeps, closed forms and a published result."""
