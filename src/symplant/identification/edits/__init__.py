"""Changes to a structure, and the screening that predicts what each would gain."""
