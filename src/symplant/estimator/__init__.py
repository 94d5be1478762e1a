"""Symbolic regression for static problems, as a scikit-learn estimator."""
