"""Writes the models of the zoo. `catalog` lists them, and the other modules hold their recipes."""
