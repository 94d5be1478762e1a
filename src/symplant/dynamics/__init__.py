"""Models of a machine's dynamics: fitting, simulating, evaluating and storing them."""
