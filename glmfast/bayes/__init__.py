"""Posteriors of generalized linear models by nested Laplace approximation."""
