"""One module for each probe, with one function: `run(options, context)`."""
