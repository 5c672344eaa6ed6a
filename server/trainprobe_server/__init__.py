"""The API, the store and the dashboard. Nothing here imports torch or runs users' code."""
