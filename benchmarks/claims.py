"""A simulated table of insurance claims, with seven rating factors and 120 coefficients."""

import numpy as np
import pandas as pd

LEVELS = {"region": 22, "make": 45, "model_age": 12, "driver_age": 16, "power": 12, "bonus": 17, "fuel": 2}
FORMULA = "claims ~ " + " + ".join(LEVELS)


def claims_table(n_rows: int = 300_000, seed: int = 0) -> pd.DataFrame:
    """Poisson `claims` over `years` of exposure. The factors are categoricals whose levels differ in frequency."""
    rng = np.random.default_rng(seed)
    columns = {}
    eta = np.full(n_rows, -1.5)
    for name, n_levels in LEVELS.items():
        shares = rng.dirichlet(np.full(n_levels, 2.0)) + 0.1 / n_levels
        codes = rng.choice(n_levels, n_rows, p=shares / shares.sum()).astype(np.int8)
        eta += rng.normal(0, 0.2, n_levels)[codes]
        columns[name] = pd.Categorical.from_codes(codes, [f"{name}_{level:02}" for level in range(n_levels)])
    years = rng.uniform(0.1, 1, n_rows)
    return pd.DataFrame({"claims": rng.poisson(years * np.exp(eta)), "years": years, **columns})
