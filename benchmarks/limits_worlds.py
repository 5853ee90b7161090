"""Limits as they are met in use: querymill and botocore, told nothing, in worlds drawn at random."""

import asyncio
import logging
import random
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from statistics import mean

from limits_peers import Outcome, drive, in_virtual_time
from support.worlds import (
    SHORT_KINDS,
    TIMEOUT_S,
    TRANSIT_S,
    Score,
    World,
    draw,
    play_pacer,
    play_pipeline,
    reply_s,
)

from querymill.sandbox.limits import Gate
from querymill.stages.limit.pacer import Pacer

BOTOCORE_WORKERS = 64
SHORT_WORLDS = 20  # for each long one: they are quick to play, and differ more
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
        took = reply_s(gate, now, allowed, rng)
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


def play_again(world: World) -> Score:
    """The pacer's second run, a day after the first has ended."""
    pacer = Pacer()
    first = play_pacer(world, pacer=pacer)
    return play_pacer(world._replace(start=world.start + world.ideal_s() / first.share + 86400), pacer=pacer)


PLAYERS = {
    "pacer": play_pacer,
    "second run": play_again,
    "pipeline": play_pipeline,
    "botocore": play_botocore,
}


def play(player: str, kind: str, seed: int) -> Score:
    logging.disable(logging.WARNING)  # the notices of pauses
    return PLAYERS[player](draw(kind, seed))


def cell(scores: list[Score]) -> str:
    shares, refused, lost = zip(*scores, strict=True)
    text = f"{min(shares):.0%} ({mean(shares):.1%}), {max(refused):.1%} ({mean(refused):.2%})"
    return text + (f", {max(lost):,} lost" if any(lost) else "")


def rows(
    kinds: Sequence[str], players: Sequence[str], first_seed: int, runs: int, pool: Executor
) -> Iterator[list[str]]:
    """A row a kind, then the mean of the long ones."""
    jobs = {
        (kind, name): [
            pool.submit(play, name, kind, first_seed + n)
            for n in range(runs * (SHORT_WORLDS if kind in SHORT_KINDS else 1))
        ]
        for kind in kinds
        for name in players
    }
    long: dict[str, list[Score]] = {name: [] for name in players}
    for kind in kinds:
        scores = {name: [job.result() for job in jobs[kind, name]] for name in players}
        for name, each in scores.items():
            long[name] += each * (kind not in SHORT_KINDS)
        yield [kind, *map(cell, scores.values())]
    if all(long.values()):
        yield ["All long kinds", *map(cell, long.values())]
