"""The fault board: plants faults in real jobs, and scores what `perfhooks summary` says of each.

python benchmarks/faults.py FOLDER --gloo .envs/horovod --mpich .envs/conda

Each launch keeps its logs in FOLDER. One that is already there is scored again without being launched.
It exits with 1 if the target is missed: 95% right, no wrong rank, and no alarm in a healthy run.
"""

from __future__ import annotations

import argparse
import json
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faults_launch import launch, verdict
from faults_plant import Case, draw

RIGHT, SILENT, WRONG_KIND, WRONG, QUIET, ALARM = "right", "silent", "wrong kind", "wrong", "quiet", "alarm"


def score(folder: Path) -> str:
    """A job that had to be ended must be judged rightly both before and after. No moment may be wrong."""
    case, live = Case.load(folder), json.loads((folder / "live.json").read_text())
    final = verdict(folder)
    every = [*live["verdicts"], final]
    if case.kind is None:
        return QUIET if final["status"] == "complete" and not any(each["kind"] for each in every) else ALARM
    if any(each["rank"] not in (None, case.culprit) for each in every):
        return WRONG
    judged = every[-2:] if live["was_ended"] else [final]
    if all((each["kind"], each["rank"]) == (case.kind, case.culprit) for each in judged):
        return RIGHT
    return WRONG_KIND if any(each["kind"] not in (None, case.kind) for each in judged) else SILENT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gloo", type=Path, required=True, help="an environment with Horovod for Gloo")
    parser.add_argument("--mpich", type=Path, required=True, help="an environment with Horovod for MPI")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=60)
    parser.add_argument("--healthy", type=int, default=8)
    parser.add_argument("--jobs", type=int, default=1, help="how many launches run at once")
    parser.add_argument("--only", nargs="+", metavar="LAUNCHER", help="gloo, mpich or multiworker")
    options = parser.parse_args()

    def play(number: int, case: Case) -> str:
        folder = options.folder.resolve() / f"seed{options.seed}-{number:02}-{case.fault}"
        if not (folder / "live.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            environment = options.mpich if case.launcher == "mpich" else options.gloo
            launch(case, folder, environment.absolute() / "bin" / "python")
        result, case = score(folder), Case.load(folder)
        where = f"{case.site}, rank {case.rank} of {case.ranks}, step {case.step}"
        print(f"{result:10} {folder.name:24} {case.launcher:11} {case.style:9} {where}", flush=True)
        return result

    drawn = enumerate(draw(options.seed, options.faults, options.healthy))
    cases = {number: case for number, case in drawn if not options.only or case.launcher in options.only}
    with ThreadPoolExecutor(options.jobs) as pool:
        results = Counter(pool.map(play, cases, cases.values()))
    print(", ".join(f"{results[name]} {name}" for name in (RIGHT, SILENT, WRONG_KIND, WRONG, QUIET, ALARM)))
    if results[RIGHT] < 0.95 * (len(cases) - results[QUIET]) or results[WRONG] or results[ALARM]:
        sys.exit("The target was missed.")


if __name__ == "__main__":
    main()
