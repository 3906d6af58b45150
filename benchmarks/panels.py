"""Tables with large factors: correlated columns, uneven levels and shuffled rows."""

import numpy as np
import pandas as pd


def _uneven(rng: np.random.Generator, n_levels: int, size: int) -> np.ndarray:
    shares = rng.lognormal(0, 0.7, n_levels)
    return rng.permutation(np.repeat(np.arange(n_levels), rng.multinomial(size, shares / shares.sum())))


def _table(rng: np.random.Generator, factors: dict[str, np.ndarray], effects: np.ndarray, shift: float) -> pd.DataFrame:
    """Three regressors that follow the effects, a count `y` and a binary `b`."""
    n_rows, order = len(effects), rng.permutation(len(effects))
    shared = rng.normal(size=n_rows) + effects
    columns = {f"x{k}": 0.6 * shared + rng.normal(size=n_rows) for k in (1, 2, 3)}
    eta = effects + 0.3 * columns["x1"] - 0.2 * columns["x2"] + 0.1 * columns["x3"]
    columns |= {"y": rng.poisson(np.exp(eta + shift)), "b": (rng.logistic(size=n_rows) < eta).astype(np.int64)}
    return pd.DataFrame({name: values[order] for name, values in (factors | columns).items()}, copy=False)


def workers(n_rows: int, n_firms: int, moving: float = 1.0, reach: int | None = None) -> pd.DataFrame:
    """People with ten years each on average, of whom a share change firm each year: to any, or to one within reach."""
    rng, n_people = np.random.default_rng(0), n_rows // 10
    person = np.sort(_uneven(rng, n_people, n_rows))
    first = np.r_[True, person[1:] != person[:-1]]
    moves, drawn = first | (rng.random(n_rows) < moving), _uneven(rng, n_firms, n_rows)
    if reach is not None:
        drawn = (drawn[first][first.cumsum() - 1] + rng.integers(-reach, reach + 1, n_rows)) % n_firms
    firm, year = drawn[moves][moves.cumsum() - 1], rng.integers(20, size=n_rows)
    effects = rng.normal(0, 0.5, n_people)[person] + rng.normal(0, 0.4, n_firms)[firm] + rng.normal(0, 0.2, 20)[year]
    return _table(rng, {"person": person, "firm": firm, "year": year}, effects, 0.5)


def gravity(n_countries: int, n_years: int) -> pd.DataFrame:
    """Trade between each pair of countries in each year."""
    rng = np.random.default_rng(0)
    exporter, importer, year = np.indices((n_countries, n_countries, n_years)).reshape(3, -1)
    sizes = rng.normal(0, 0.9, (2, n_countries, 1)) + rng.normal(0, 0.2, (2, n_countries, n_years))
    pair = exporter * n_countries + importer
    effects = sizes[0, exporter, year] + sizes[1, importer, year] + rng.normal(0, 0.6, n_countries**2)[pair]
    factors = {"exporter_year": exporter * n_years + year, "importer_year": importer * n_years + year, "pair": pair}
    return _table(rng, factors, effects, 1.0)
