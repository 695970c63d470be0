"""Every speed target."""

import itertools

import pandas as pd

from benchmarks import methods, studies


def measure() -> pd.DataFrame:
    rows = []
    for row in itertools.chain(methods.rows(), studies.rows()):
        print(f"{row.work}, against {row.baseline}: {row.baseline_seconds / row.our_seconds:.3g}×", flush=True)
        rows.append(row)
    return pd.DataFrame(rows)
