"""How close to a limit querymill runs and how often it is refused, beside aiolimiter, tenacity and botocore.

    python benchmarks/limits.py [worlds] [sockets] [virtual] [diagnosis] [--seed 0] [--runs 10]

Needs the `bench` and `dev` extras; `sockets` also needs nginx, node and npm. Each cell is the worst over its
runs: the lowest share of the limit, then the highest share of requests refused.
"""

import argparse
import asyncio
import os
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from itertools import chain, product
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import limits_worlds
from limits_peers import PEERS, Outcome, drive, in_virtual_time
from limits_sockets import LIMIT, install_express, provider, run_peer, run_querymill
from support.pacing import Provider, enforcer, family_of, most_admitted, simulate
from support.worlds import KINDS, SHORT_KINDS

from querymill.sandbox.limits import ENFORCERS
from querymill.stages.limit.diagnose import diagnose
from querymill.stages.limit.rates import Policy

PARTS = ["worlds", "sockets", "virtual", "diagnosis"]
SIDE_BY_SIDE = 6  # runs over sockets, which mostly sleep
# Limit a second, window in seconds, runs.
VIRTUAL = [(1, 1, 4), (1, 60, 4), (7, 60, 4), (10, 10, 4), (40, 1, 4), (100, 5, 4), (300, 1, 8), (300, 60, 1)]
DIAGNOSED = [(2, 1), (40, 1), (300, 1), (3, 7), (10, 10), (1, 60), (10, 60)]

Cells = dict[tuple[str, str], list[Future[Outcome]]]


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def worst(runs: list[Future[Outcome]]) -> str:
    if not runs:
        return ""
    shares, refused, lost = zip(*(run.result() for run in runs), strict=True)
    return f"{min(shares):.1%}, {max(refused):.2%}" + (f", {max(lost):,} lost" if any(lost) else "")


def show(title: str, cells: Cells) -> None:
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    table(title, ["", *columns], [[row, *(worst(cells[row, name]) for name in columns)] for row in rows])


def over_sockets(client: str, name: str, headers: str, seed: int, express: Path) -> Outcome:
    time.sleep(random.Random(f"{client}{name}{seed}").uniform(0, 3))  # so that runs do not start up at once
    with provider(name, headers, seed, express) as url:
        return run_peer(url, client) if client in PEERS else run_querymill(url, client)


def sockets(first_seed: int) -> None:
    cells: Cells = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(SIDE_BY_SIDE) as pool:
        install_express(Path(folder))

        def add(row: str, client: str, names: Iterable[str], dialects: Sequence[str]) -> None:
            for name, (seed, headers) in product(names, enumerate(dialects, first_seed)):
                cells[row, name].append(pool.submit(over_sockets, client, name, headers, seed, Path(folder)))

        add("No headers, no stated rate", "auto", [*ENFORCERS, "nginx", "express"], ["none"] * 2)
        add("Headers, no stated rate", "auto", ENFORCERS, ["ietf-8", "x-ratelimit"])
        add("Headers, no stated rate", "auto", ["express"], ["headers"])
        add("Stated rate, no headers", f"{LIMIT}/s", [*ENFORCERS, "nginx"], ["none"])
        for peer in PEERS:
            add(peer, peer, [*ENFORCERS, "nginx"], ["none"])
        show("Real sockets: 1,200 queries at 40/s", cells)


def behind(name: str, rate: int, window_s: int, seed: int, dialect: str = "none") -> Provider:
    """Odd seeds count rejections, and every other pair has a bucket of an eighth of a second."""
    burst = max(2, rate // 8) if seed % 4 >= 2 else None
    return Provider(enforcer(name, rate, window_s, burst, bool(seed % 2)), dialect)


def simulated(client: str, name: str, rate: int, window_s: int, seed: int, queries: int) -> Outcome:
    """`client` is a peer, or the dialect of headers that querymill is given."""
    most, rng = most_admitted(name, rate, window_s), random.Random(seed)
    if client not in PEERS:
        trace = simulate(behind(name, rate, window_s, seed, client), queries, seed=seed)
        return Outcome(trace.rate() / most, trace.refused)
    far = behind(name, rate, window_s, seed)

    async def send() -> bool:
        await asyncio.sleep(rng.uniform(*far.transit))
        verdict, _, work = far.answer(asyncio.get_running_loop().time(), 1, rng)
        await asyncio.sleep(work + rng.uniform(*far.transit))
        return verdict == "accepted"

    random.seed(seed)  # tenacity's jitter
    return in_virtual_time(
        drive(client, send, queries, rate * window_s, window_s, most), rng.uniform(0, 3600)
    )


def virtual(first_seed: int, pool: Executor) -> None:
    def add(cells: Cells, row: str, client: str, rate: int, window_s: int, runs: int, queries: int) -> None:
        for name, seed in product(ENFORCERS, range(first_seed, first_seed + runs)):
            cells[row, name].append(pool.submit(simulated, client, name, rate, window_s, seed, queries))

    long: Cells = defaultdict(list)
    for rate, window_s, runs in VIRTUAL:
        queries = max(20_000, 50 * rate * window_s)
        add(long, f"{rate}/s, {window_s} s window", "none", rate, window_s, runs, queries)
    for peer in PEERS:
        add(long, f"{peer}: 10/s, 10 s window", peer, 10, 10, 1, 20_000)
    show("Virtual time, no headers: at least 20,000 queries and 50 windows", long)
    short: Cells = defaultdict(list)
    for dialect, runs in {"none": 40, "retry-after": 12, "ietf-8": 8, "x-ratelimit": 12}.items():
        add(short, f"Headers: {dialect}", dialect, LIMIT, 1, runs, 1200)
    show("Virtual time: 1,200 queries at 40/s", short)


def diagnosed(traffic: str, name: str, rate: int, window_s: int, seed: int) -> tuple[str, bool, int, int]:
    """The verdict, whether the rate is within 5%, and the requests and refusals that it took."""
    queries = {"probe": max(1000, 12 * rate * window_s), "long run": 20_000, "short run": 1200}[traffic]
    policy = Policy(explore=traffic == "probe")
    attempts = simulate(behind(name, rate, window_s, seed), queries, policy, seed=seed).attempts
    found = diagnose(attempts)
    verdict = "none" if found.family is None else "right" if found.family == family_of(name) else "wrong"
    close = verdict == "right" and abs((found.per_second or 0) / rate - 1) <= 0.05
    return verdict, close, len(attempts), sum(refused for _, _, refused in attempts)


def diagnosis(first_seed: int, pool: Executor) -> None:
    rows = []
    for traffic, runs in {"probe": 4, "long run": 2, "short run": 2}.items():
        cases = product(ENFORCERS, enumerate(DIAGNOSED), range(runs))
        jobs = [
            pool.submit(diagnosed, traffic, name, *limit, first_seed + runs * i + n)
            for name, (i, limit), n in cases
        ]
        verdicts, close, requests, refusals = zip(*(job.result() for job in jobs), strict=True)
        tally, middle = Counter(verdicts), len(jobs) // 2
        shares = [f"{count / len(jobs):.0%}" for count in (tally["right"], sum(close), tally["none"])]
        cost = f"{sorted(requests)[middle]:,}, {sorted(refusals)[middle]:,}"
        rows.append([traffic, len(jobs), *shares, tally["wrong"], cost])
    header = ["Traffic", "Runs", "Right family", "And rate within 5%", "Not enough evidence", "Wrong"]
    table("Diagnosis", [*header, "Median requests, refusals"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--runs", type=int, default=10, help="worlds of each kind")
    parser.add_argument(
        "--kind", action="append", choices=SHORT_KINDS + KINDS, help="of world; by default all"
    )
    parser.add_argument("--player", action="append", choices=limits_worlds.PLAYERS, help="by default all")
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if "sockets" in arguments.parts:
        sockets(arguments.seed)
        print(f"\nLoad average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores.")
    with ProcessPoolExecutor(arguments.processes) as pool:
        if "worlds" in arguments.parts:
            kinds, players = (
                arguments.kind or SHORT_KINDS + KINDS,
                arguments.player or list(limits_worlds.PLAYERS),
            )
            rows = limits_worlds.rows(kinds, players, arguments.seed, arguments.runs, pool)
            table("Limits as they are met in use: worst (mean)", ["", *players], rows)
        if "virtual" in arguments.parts:
            virtual(arguments.seed, pool)
        if "diagnosis" in arguments.parts:
            diagnosis(arguments.seed, pool)


if __name__ == "__main__":
    main()
