"""Clotting times of blood: Hurn et al. (1945), in McCullagh and Nelder (1989), Generalized Linear Models."""

import numpy as np

CONC = np.tile([5.0, 10, 15, 20, 30, 40, 60, 80, 100], 2)
LOT_TWO = np.repeat([0.0, 1.0], 9)
TIME = np.array([118.0, 58, 42, 35, 27, 25, 21, 19, 18, 69, 35, 26, 21, 18, 16, 13, 12, 12])
X = np.column_stack([LOT_TWO, np.log(CONC), LOT_TWO * np.log(CONC)])
TABLE = {"time": TIME, "conc": CONC, "lot": np.repeat(["one", "two"], 9)}
