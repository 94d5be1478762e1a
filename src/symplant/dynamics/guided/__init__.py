"""What priors and a starting model change in each stage of a fit."""
