"""Finding the terms of the equations, and choosing among them."""
