"""A link written in Python, whose fits must be those of the compiled one."""

import numpy as np

import glmfast as gf


class OwnLog(gf.links.Link):
    mean_domain = (0, np.inf)

    def __call__(self, mu):
        return np.log(mu)

    def inverse(self, eta):
        return np.exp(eta)

    def inverse_derivative(self, eta):
        return np.exp(eta)
