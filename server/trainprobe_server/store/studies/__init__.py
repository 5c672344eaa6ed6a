"""Studies, and the runs that train their trials."""
