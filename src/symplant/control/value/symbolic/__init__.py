"""Value functions as formulas (after Kubalík, Derner, Žegklitz and Babuška), found by the ordinary search."""
