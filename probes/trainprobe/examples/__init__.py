"""Workloads that train on real data with no download. `data/README.md` credits the data."""

EXAMPLES = {
    "fashion": "A small convolutional classifier of Fashion-MNIST images.",
    "gpt": "A small character-level transformer on the King James Bible.",
}
