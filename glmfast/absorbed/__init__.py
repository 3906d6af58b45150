"""Absorbed effects: a free effect for each level of any number of factors."""
