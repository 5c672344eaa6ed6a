"""The diagnose probe's measurements, and the rules that judge them."""
