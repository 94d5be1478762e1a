"""Readable equations of a machine's dynamics, learnt from its logs."""
