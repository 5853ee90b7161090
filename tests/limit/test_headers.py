import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from querymill.stages.limit.headers import Signals, Window, read_signals

NOW = 1_800_000_000
LINES = (Path(__file__).parents[1] / "cases/headers.jsonl").read_text().splitlines()
CASES = [json.loads(line) for line in LINES]


def joined(pairs):
    lines = {}
    for name, value in pairs:
        lines.setdefault(name.lower(), []).append(value)
    return {name: ", ".join(values) for name, values in lines.items()}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case):
    signals = read_signals(joined(case["headers"]), case["now"])
    assert signals.retry_after_s == case["expect"]["retry_after_s"]
    found = [asdict(window) for window in signals.windows]
    assert len(found) == len(case["expect"]["windows"])
    assert all(window in found for window in case["expect"]["windows"])


def test_other_headers_say_nothing():
    assert read_signals({"content-type": "application/json", "age": "3"}, NOW) == Signals()


@pytest.mark.parametrize(("reason", "blamed"), [("endpoint-concurrency", True), ("global-rate", False)])
def test_stripe_names_concurrency(reason, blamed):
    assert read_signals({"stripe-rate-limited-reason": reason}, NOW).too_concurrent is blamed


def test_a_repeated_retry_after_gives_the_longer_wait():
    assert read_signals({"retry-after": "3, 7"}, NOW).retry_after_s == 7


@pytest.mark.parametrize(("year", "wait"), [("76", None), ("77", None), ("78", 0)])
def test_a_two_digit_year_is_at_most_fifty_years_ahead(year, wait):
    assert read_signals({"retry-after": f"Friday, 15-Jan-{year} 08:00:45 GMT"}, NOW).retry_after_s == wait


def test_a_broken_dialect_gives_way_to_a_sound_one():
    headers = {"ratelimit": '"open;r=1', "x-ratelimit-limit": "9", "x-ratelimit-remaining": "4"}
    assert read_signals(headers, NOW).windows == (Window(9, 4),)


def test_openalex_counts_a_days_credits_and_not_a_rate():
    headers = {"x-ratelimit-limit": "1000", "x-ratelimit-limit-usd": "0.1", "x-ratelimit-reset": "600"}
    spent = headers | {"x-ratelimit-remaining": "7", "x-ratelimit-prepaid-remaining-usd": "0"}
    assert read_signals(spent, NOW).windows == (Window(100, 0, NOW + 600, 86400, "quota"),)
    prepaid = spent | {"x-ratelimit-prepaid-remaining-usd": "4.2"}
    assert read_signals(prepaid, NOW).windows == (Window(100, None, NOW + 600, 86400, "quota"),)


def test_crossref_states_a_rate_and_how_many_may_be_in_flight():
    headers = {"x-rate-limit-limit": "10", "x-rate-limit-interval": "1s", "x-concurrency-limit": "3"}
    assert read_signals(headers, NOW) == Signals(windows=(Window(10, window_s=1),), most_in_flight=3)


def test_tokens_are_kept_apart_from_requests():
    fields = {
        "limit-requests": "500",
        "limit-tokens": "30000",
        "remaining-tokens": "9",
        "reset-tokens": "2m1.5s",
    }
    signals = read_signals({f"x-ratelimit-{name}": value for name, value in fields.items()}, NOW)
    assert (signals.windows, signals.tokens) == ((Window(500),), Window(30000, 9, NOW + 121.5))


@st.composite
def damaged(draw):
    headers = joined(draw(st.sampled_from(CASES))["headers"])
    name = draw(st.sampled_from(sorted(headers)))
    start = draw(st.integers(0, len(headers[name])))
    odd = st.sampled_from(["9" * 5000, "-", "²", "(a b)", "=?1", "@99999999999999", '%"%ff"', ",", "\ud800"])
    noise = draw(odd | st.text(max_size=6))
    headers[name] = headers[name][:start] + noise + headers[name][start + draw(st.integers(0, 8)) :]
    return headers


@settings(max_examples=400)
@given(damaged())
def test_damaged_headers_give_sane_values_or_none(headers):
    signals = read_signals(headers, NOW)
    assert 0 <= (signals.retry_after_s or 0) <= 366 * 86400
    for window in signals.windows:
        assert min(window.limit or 0, window.remaining or 0, window.window_s or 0) >= 0
        assert NOW <= (window.reset_at or NOW) <= NOW + 366 * 86400
