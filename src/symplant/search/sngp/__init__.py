"""Single node genetic programming (Jackson, 2012), as Kubalík and colleagues extended it."""
