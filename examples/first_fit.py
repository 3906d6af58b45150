"""A first fit, with NumPy and SciPy alone.

Clotting times of blood plasma at nine concentrations, for two lots of clotting agent: Hurn et al. (1945), in McCullagh
and Nelder (1989), Generalized Linear Models.
"""

import numpy as np

import glmfast as gf

time = [118, 58, 42, 35, 27, 25, 21, 19, 18, 69, 35, 26, 21, 18, 16, 13, 12, 12]
log_conc = np.log([5, 10, 15, 20, 30, 40, 60, 80, 100] * 2)
lot_two = np.repeat([0, 1], 9)

X = np.column_stack([lot_two, log_conc, lot_two * log_conc])
fit = gf.fit(X, time, gf.Gamma(), names=["lot two", "log(conc)", "lot two:log(conc)"])
print(fit.summary())
