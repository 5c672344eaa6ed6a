"""Each layer's norms along a run: the core of `Monitor`, which `--watch` uses too."""
