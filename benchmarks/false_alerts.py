"""False alerts against their budget on clean generated series, and the share of planted incidents that is caught.

python -m benchmarks.false_alerts [SERIES] [WEEKS]
"""

import sys

from tests.support.false_alerts import BUDGETS, KINDS, measure

if __name__ == "__main__":
    series, weeks = map(int, sys.argv[1:] or (100, 2))
    print(f"{series} series of {weeks} weeks each: false alerts per week (share of incidents caught)")
    print(f"{'budget':26}" + "".join(f"{budget:<16}" for budget in BUDGETS))
    for kind in KINDS:
        cells = (f"{found.false_per_week:.2f} ({found.caught_share:.0%})" for found in measure(kind, series, weeks))
        print(f"{kind:26}" + "".join(f"{cell:16}" for cell in cells), flush=True)
