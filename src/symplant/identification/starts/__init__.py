"""The structures that a search begins from."""
