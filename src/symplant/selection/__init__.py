"""Which samples to learn from: the methods and their loop, on plain arrays."""
