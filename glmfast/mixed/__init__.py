"""Random effects: their likelihood by Laplace's method, quadrature or REML, and what is built on it."""
