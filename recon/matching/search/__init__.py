"""Ways to find partners without comparing every row with every other."""
