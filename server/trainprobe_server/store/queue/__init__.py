"""The workers' slots, and which run each takes next."""
