"""The simulated rows that r/answers.R wrote."""

from pathlib import Path

import pandas as pd

FOLDER = Path(__file__).with_name("r")
TABLE = pd.read_csv(FOLDER / "table.csv")
