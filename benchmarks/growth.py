"""How the time and the memory of a fit grow with its rows and levels."""

import subprocess
import sys
from collections.abc import Iterator

from benchmarks.harness import Measurement

CODE = """
import warnings, glmfast as gf
from benchmarks.harness import time_and_memory
from {module} import at_scale
warnings.simplefilter("ignore")
gf.glm(*at_scale(10_000)).bse
arguments = at_scale({n_rows})
print(*time_and_memory(lambda: gf.glm(*arguments).bse))
"""


def tenfold(case: str, module: str, n_rows: int) -> Iterator[Measurement]:
    """Against a tenth of the rows, each in a fresh process. The module's `at_scale` gives the arguments of `glm`."""
    (small, _), (seconds, memory) = (
        map(float, subprocess.check_output([sys.executable, "-c", CODE.format(module=module, n_rows=size)]).split())
        for size in (n_rows // 10, n_rows)
    )
    name = f"ten times that of {n_rows // 10**7}M rows"
    yield Measurement(case, seconds, {name: 10 * small}, (name,))
    # A smaller fit reuses what making its table freed, so its own rise is no baseline.
    yield Measurement("Memory for the same, beyond the table", memory, unit="MB")
