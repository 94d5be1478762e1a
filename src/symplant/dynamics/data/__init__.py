"""From a log to the rows, windows and past samples that a fit works on."""
