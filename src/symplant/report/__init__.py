"""A model and a log as one HTML page."""
