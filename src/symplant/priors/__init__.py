"""Prior knowledge: statements become conditions that steer a search, bind its constants, and check its result."""
