"""Runs the rules on a job made of arrays, for sizes and trials that files are too slow for."""

from types import SimpleNamespace

import numpy as np

from tf_perfhooks.analysis.figures.lateness import lateness
from tf_perfhooks.analysis.findings import Evidence, find_all
from tf_perfhooks.analysis.summary_types import Summary
from tf_perfhooks.logs.rank import RankRun


def findings_of(parts, transfer):
    """Each part is ranks by steps, and at each step all ranks wait for the last."""
    busy = sum(parts.values())
    times = busy.max(axis=0) + transfer
    columns = {f"{part}_time": values for part, values in parts.items()}
    columns.update(step_time=np.broadcast_to(times, busy.shape), communication_time=times - busy)
    zeros, rows = np.zeros(len(times)), np.arange(len(times))
    job = SimpleNamespace(
        ranks=dict.fromkeys(range(len(busy)), RankRun(None, 0, None)),
        steps=SimpleNamespace(
            keys=columns, first_column=lambda key: zeros, epochs=zeros, periods=zeros, size=len(rows)
        ),
        column=lambda rank, key: columns[key][rank],
        matrix=lambda key, ranks=slice(None): np.array(columns[key][ranks]),
        **{"rows": rows, "numbers": rows + 1, "times": times, "all_samples": zeros + 1},
        **{"segments": [], "world_size": len(busy)},
    )
    with np.errstate(all="ignore"):
        return find_all(Evidence(job, Summary(True, "dlll", 1, 1, None), lateness(job)))
