"""Users, their tokens, and the alerts that wait to be sent to them."""
