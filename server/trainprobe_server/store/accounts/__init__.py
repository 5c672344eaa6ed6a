"""Users, their tokens, and their undelivered alerts."""
