"""The rows that r/answers.R made, its answers, and the same models."""

import json
from pathlib import Path

import pandas as pd

import glmfast as gf

FOLDER = Path(__file__).parent / "r"
ROWS = pd.read_csv(FOLDER / "rows.csv")
R = json.loads((FOLDER / "answers.json").read_text())
LOGIT = gf.glm("event ~ arm * sex + ns(age, df=3) + dose", ROWS, gf.Binomial(), tol=1e-12)
COUNTS = gf.glm("visits ~ arm + sex * log(age)", ROWS, gf.Poisson(), exposure="years", tol=1e-12)
LINEAR = gf.glm("cost ~ arm + age", ROWS, gf.Gaussian())
