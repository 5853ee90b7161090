import pytest

from querymill.sandbox.limits import Gate
from querymill.sandbox.settings import SandboxSettings


def admitted(times, **settings):
    gate = Gate(SandboxSettings(enforcer="fixed-window", **settings))
    return [gate.admit(now).allowed for now in times]


def test_a_lockout_outlasts_the_window():
    assert admitted([0, 0.1, 5, 30, 30.2], rate="1/s", lockout=30) == [True, False, False, False, True]


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({"second_rate": "30/min"}, 30),
        ({"edges": 2}, 100),
        ({"later_rate": "20/s", "later_after": 5}, 150),
        ({"neighbour": "1/s"}, 90),
        ({"neighbour": "1/s", "neighbour_spell": 5}, 95),
    ],
)
def test_what_ten_seconds_admit(settings, count):
    assert sum(admitted([n / 100 for n in range(1000)], rate="10/s", **settings)) == count


def test_strays_come_at_any_pace():
    assert 70 < admitted(range(1000), stray_rate=0.1).count(False) < 130


def test_searches_queue_for_a_worker():
    gate = Gate(SandboxSettings(workers=2))
    assert [gate.serve(0, 1) for _ in range(5)] == [1, 1, 2, 2, 3]


def test_a_later_setting_enters_the_fingerprint_only_when_set():
    assert repr(SandboxSettings()).endswith("seed=0)")
    assert repr(SandboxSettings(edges=2)).endswith("seed=0, edges=2)")
