"""The rate search and the checkup against full sweeps, and the fit of the rate model."""
