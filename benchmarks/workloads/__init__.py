"""The corpus: small workloads on public data, and a way to train many runs of one at once."""
