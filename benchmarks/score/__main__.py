"""The scoreboard: plants troubles and faults in real jobs, and scores what `perfhooks summary` says of each.

python -m benchmarks.score FOLDER --horovod .envs/horovod --current .envs/current [--mpich .envs/conda]

Each run keeps its logs in FOLDER, and one that is already there is not launched again. Without
environments, it only scores what FOLDER has. It exits with 1 if the target is missed: 95% right, at most
1% wrong, and 9 of 10 promised gains within 20% of the measured one.
"""

from __future__ import annotations

import argparse
import importlib
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

from .cases import SCENARIOS, Case, draw
from .judge import FAILED, RIGHT, SILENT, WRONG, Score, score
from .launch import ROOT, run_all

COLUMNS = (RIGHT, SILENT, WRONG, FAILED, "promised", "kept")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--horovod", type=Path, help="an environment with Estimator, and Horovod for Gloo")
    parser.add_argument("--current", type=Path, help="an environment with Keras 3")
    parser.add_argument("--mpich", type=Path, help="an environment with Horovod for MPI, for the incidents")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=150, help="troubled and healthy runs, reruns apart")
    parser.add_argument("--incidents", type=int, default=20, help="runs that hang or die; they need --mpich")
    parser.add_argument("--jobs", type=int, default=4, help="how many launches run at once")
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, metavar="SCENARIO", default=SCENARIOS)
    parser.add_argument("--all", action="store_true", help="list the right answers too")
    parser.add_argument("--raw", action="store_true", help="measure gains with the machine's noise left in")
    options = parser.parse_args()
    if bool(options.horovod) != bool(options.current) or (options.mpich and not options.horovod):
        parser.error("launching takes both --horovod and --current")
    options.folder = options.folder.resolve()
    return options


def launch(options: argparse.Namespace) -> None:
    cases = {
        options.folder / f"seed{options.seed}-{number:03}-{case.scenario}": case
        for number, case in enumerate(draw(options.seed, options.runs))
        if case.scenario in options.only
    }
    print(f"Running {len(cases)} jobs and their reruns in {options.folder}", flush=True)
    pythons = (each.absolute() / "bin" / "python" for each in (options.horovod, options.current))
    run_all(cases, *pythons, options.jobs)
    if options.mpich and options.incidents:
        words = [sys.executable, ROOT / "benchmarks" / "faults.py", options.folder / "incidents"]
        words += ["--gloo", options.horovod, "--mpich", options.mpich, "--seed", options.seed]
        words += ["--faults", options.incidents, "--healthy", options.incidents // 5, "--jobs", options.jobs]
        subprocess.run(list(map(str, words)), check=False)  # its own target is no concern of this board


def score_incidents(folder: Path) -> dict[str, list[Score]]:
    sys.path.insert(0, str(ROOT / "benchmarks"))
    faults = importlib.import_module("faults")
    results = {faults.RIGHT: RIGHT, faults.QUIET: RIGHT, faults.SILENT: SILENT}
    scores = defaultdict(list)
    for path in sorted(folder.glob("*/live.json")):
        row = f"incident: {faults.Case.load(path.parent).kind or 'none'}"
        result = results.get(faults.score(path.parent), WRONG)
        scores[row].append(Score(result, [], [], []))
        if result != RIGHT:
            print(f"{result:7}{path.parent}")
    return scores


def print_run(folder: Path, case: Case, scored: Score, lists_all: bool) -> None:
    lines = list(scored.reasons)
    for promise in scored.promises:
        gains = (f"{what} {said:.0%} for {real:.0%}" for what, (said, real) in promise.gains.items())
        if lists_all or not promise.is_kept:
            lines.append(f"{'kept' if promise.is_kept else 'missed'} {promise.trouble}: {', '.join(gains)}")
    if lines or lists_all:
        setup = f"{case.launcher} {case.style} x{case.ranks}{' prefetch' * case.prefetch}"
        print(f"{scored.result:7}{folder.name} ({setup})", *lines, sep="\n         ")


def tally(scores: list[Score]) -> Counter:
    promises = [promise for each in scores for promise in each.promises]
    counts = Counter(each.result for each in scores)
    counts.update(promised=len(promises), kept=sum(promise.is_kept for promise in promises))
    return counts


def main() -> None:
    options = parse_arguments()
    if options.horovod:
        launch(options)
    rows = defaultdict(list)
    for path in sorted(options.folder.glob("*/case.json")):
        if (case := Case.load(path.parent)).scenario in options.only:
            rows[case.scenario].append(score(path.parent, is_raw=options.raw))
            print_run(path.parent, case, rows[case.scenario][-1], options.all)
    troubles = [each for scores in rows.values() for each in scores]
    incidents = score_incidents(options.folder / "incidents")
    every = troubles + [each for scores in incidents.values() for each in scores]
    if not every:
        sys.exit(f"{options.folder} has no runs. To launch them, give --horovod and --current.")
    totals = {"all troubles": troubles, **incidents, "all": every} if incidents else {"all": every}
    print(f"\n{'':22}{'runs':>9}", *(f"{column:>8}" for column in COLUMNS))
    for name, scores in (rows | totals).items():
        print(f"{name:22}{len(scores):9}", *(f"{tally(scores)[column]:8}" for column in COLUMNS))
    unplanted = Counter(kind for each in troubles for kind in each.unplanted)
    print(
        "\nTrue although not planted:", ", ".join(f"{n} {kind}" for kind, n in unplanted.items()) or "nothing"
    )
    total = tally(every)
    if (
        total[RIGHT] < 0.95 * len(every)
        or total[WRONG] > 0.01 * len(every)
        or total["kept"] < 0.9 * total["promised"]
    ):
        sys.exit("The target was missed.")


if __name__ == "__main__":
    main()
