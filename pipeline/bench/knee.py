"""What a climb shows: where a provider levels off, why, and what to put in the config."""

import json
import math
import re

from querymill.bench.figures import LoadCurve, LoadStep
from querymill.bench.load import LoadSpell, Ramp
from querymill.config.endpoints import Endpoint

_LARGE_LIST = 100_000
_ERRORS_AT_MOST = 0.1
_UNSTEADY = 4  # the ratio between the rates in the two halves of the last step
_CAUSES = {
    "rate limit": "it answers 429",
    "errors": "its requests fail",
    "latency": "requests queue and latency rises",
    "concurrency": "every connection is busy, so a higher `concurrency` may go further",
    "client": "this machine, or a limit that the provider announces, holds requests back",
}


def config_lines(provider: str, **settings: object) -> str:
    name = provider if re.fullmatch(r"[\w-]+", provider, re.ASCII) else json.dumps(provider)
    return "\n".join([f"[providers.{name}]", *(f"{k} = {json.dumps(v)}" for k, v in settings.items())])


def read_curve(endpoint: Endpoint, ramp: Ramp) -> LoadCurve:
    steps = list(map(ramp.step, ramp.spells))
    curve = LoadCurve(endpoint.name, steps, "", ramp.ended_by)
    if not any(step.accepted for step in steps):
        why = ramp.log.held_up.message if ramp.log.held_up else "Check the errors, or raise the caps."
        curve.finding = f"No step was completed with answers. {why}"
        return curve
    if ramp.ended_by != "saturation":
        return _without_knee(curve, ramp)
    holds = [each for each in ramp.spells if each.held and each.offered == steps[-1].offered]
    whole = [each for each in holds if each.seconds > 0.9 * holds[0].seconds]  # a short one may be a burst
    # The median: one hold may draw on a bucket that a pause has filled, and another end in a pause.
    held = sorted(whole, key=lambda each: ramp.step(each).accepted)[len(whole) // 2]
    last = ramp.step(held)
    curve.limited_by = _cause(endpoint, ramp, held, last)
    half = held.seconds / 2
    halves = [ramp.step(LoadSpell(held.offered, held.start + at, half)).accepted for at in (0, half)]
    if min(halves) <= max(halves) / _UNSTEADY:
        curve.finding = (
            f"It took up to {max(step.accepted for step in steps):,.1f} queries a second, and then no "
            f"steady rate: {_CAUSES[curve.limited_by]}. Its limit may be counted over longer than "
            "a step. Try --step-seconds 60, or --find-limit."
        )
        return curve
    curve.knee = last.accepted
    curve.config = _config(endpoint, ramp, held, curve.limited_by)
    curve.finding = (
        f"It levels off at about {curve.knee:,.1f} queries a second, where {_CAUSES[curve.limited_by]}. "
        + _project(curve, ramp, curve.knee)
    )
    return curve


def _without_knee(curve: LoadCurve, ramp: Ramp) -> LoadCurve:
    kept_up = [step for step, spell in zip(curve.steps, ramp.spells, strict=True) if spell.kept_up]
    curve.finding = (
        "No knee up to the rate that is stated, which is never passed."
        if ramp.ended_by == "stated rate"
        else "No knee before the caps were reached. Raise --queries, --max-requests or --budget to go on."
    )
    if kept_up:
        rate = kept_up[-1].accepted
        curve.finding += f" It kept up with {rate:,.1f} queries a second. {_project(curve, ramp, rate)}"
    return curve


def _cause(endpoint: Endpoint, ramp: Ramp, spell: LoadSpell, step: LoadStep) -> str:
    if step.error_share > _ERRORS_AT_MOST:
        return "errors"
    if any(ramp.step(each).rate_limited_share for each in ramp.spells if each.offered == spell.offered):
        return "rate limit"
    if ramp.slowed(step):
        return "latency"
    busiest = max((each.in_flight or 0 for each in ramp.during(spell)), default=0)
    return "concurrency" if busiest >= endpoint.policy.concurrency else "client"


def _config(endpoint: Endpoint, ramp: Ramp, spell: LoadSpell, cause: str) -> str:
    """The rate is in the limiter's permits, for each account: a batch may take just one."""
    answered = [each for each in ramp.during(spell) if each.outcome == "ok"]
    seconds = spell.seconds * len(endpoint.groups)
    permits = sum(each.weight for each in answered) / seconds
    settings: dict[str, object] = {"rate": f"{permits:.0f}/s" if permits >= 10 else f"{permits * 60:.0f}/min"}
    needed = math.ceil(2 * len(answered) / seconds * ramp.quiet_latency_s())  # Little's law, doubled
    if cause == "concurrency":  # the limit was ours, so it is not to be stated as the provider's
        settings.clear()
    if cause in ("latency", "concurrency") or needed > endpoint.policy.concurrency:
        settings["concurrency"] = min(max(needed, 2), 10_000)
    return config_lines(endpoint.name, **settings)


def _project(curve: LoadCurve, ramp: Ramp, rate: float) -> str:
    answered = {query for each in ramp.attempts if each.outcome == "ok" for query in each.query_ids}
    curve.cost_per_100k_usd = sum(each.cost_usd for each in ramp.attempts) / len(answered) * _LARGE_LIST
    curve.seconds_per_100k = seconds = _LARGE_LIST / rate
    time = f"{seconds / 3600:,.1f} hours" if seconds > 5400 else f"{seconds / 60:.1f} minutes"
    return f"At that rate, {_LARGE_LIST:,} queries take {time} and cost ${curve.cost_per_100k_usd:,.2f}."
