"""Limits as they are met in use: querymill and botocore, told nothing, in worlds drawn at random."""

import asyncio
import logging
import random
from collections.abc import Iterator
from concurrent.futures import Executor
from statistics import mean

from limits_peers import Outcome, drive, in_virtual_time
from support.worlds import KINDS, TIMEOUT_S, TRANSIT_S, Score, World, draw, play_pacer, play_pipeline

from querymill.sandbox.limits import Gate

BOTOCORE_WORKERS = 64
PATIENCE = 5  # times as long as an all-knowing client takes


def play_botocore(world: World) -> Score:
    gate, rng = Gate(world.settings), random.Random(world.settings.seed)
    sent = refused = lost = 0
    last_at = world.start

    async def send() -> bool:
        nonlocal sent, refused, lost, last_at
        await asyncio.sleep(rng.random() * TRANSIT_S)
        now = asyncio.get_running_loop().time()
        allowed, _, stray = gate.admit(now)
        sent, refused, last_at = sent + 1, refused + (not allowed and not stray), now if allowed else last_at
        took = gate.serve(now, gate.work_s(rng)) if allowed else world.settings.refusal_latency or 0
        lost += took > TIMEOUT_S and bool(world.settings.workers)
        await asyncio.sleep(min(took, TIMEOUT_S))
        return allowed

    async def main() -> Outcome:
        return await drive(
            "botocore", send, world.queries, 1, 1, 1, BOTOCORE_WORKERS, PATIENCE * world.ideal_s()
        )

    answered = world.queries - in_virtual_time(main(), world.start).lost
    if answered < world.queries:  # it was given up on
        last_at = world.start + PATIENCE * world.ideal_s()
    ideal_s = world.ideal_s() * answered / world.queries
    return Score(ideal_s / (last_at - world.start), refused / sent, lost)


PLAYERS = {"querymill": play_pipeline, "Its pacer alone": play_pacer, "botocore": play_botocore}


def play(player: str, kind: str, seed: int) -> Score:
    logging.disable(logging.WARNING)  # the notices of pauses
    return PLAYERS[player](draw(kind, seed))


def cell(scores: list[Score]) -> str:
    shares, refused, lost = zip(*scores, strict=True)
    text = f"{min(shares):.0%} ({mean(shares):.0%}), {max(refused):.1%} ({mean(refused):.1%})"
    return text + (f", {max(lost):,} lost" if any(lost) else "")


def rows(first_seed: int, runs: int, pool: Executor) -> Iterator[list[str]]:
    """A row a kind, then their mean. The pacer alone, being quick, plays ten times as many worlds."""
    seeds = {name: runs * (10 if player is play_pacer else 1) for name, player in PLAYERS.items()}
    jobs = {
        (kind, name): [pool.submit(play, name, kind, first_seed + n) for n in range(count)]
        for kind in KINDS
        for name, count in seeds.items()
    }
    shares: dict[str, list[list[float]]] = {name: [] for name in PLAYERS}
    for kind in KINDS:
        scores = {name: [job.result() for job in jobs[kind, name]] for name in PLAYERS}
        for name, each in scores.items():
            shares[name].append([score.share for score in each])
        yield [kind, *map(cell, scores.values())]
    yield ["Mean", *(f"{mean(map(min, each)):.0%} ({mean(map(mean, each)):.0%})" for each in shares.values())]
