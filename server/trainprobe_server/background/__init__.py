"""The threads that work by the clock: leases and leftovers, alerts, and studies."""
