"""A trend shows only what moved."""

import random
import re

import pytest
from support.folders import analysis, columns, search, write_snapshot

from querymill.runs.report import write_report
from querymill.stages.errors import UsageError
from querymill.stages.records import Failure

DOWN = Failure("server", "down")
FIGURES = "share_pct searches top_3 top_10 mean_position"


def at(position, depth=10):
    """Hits with x.org at that position, or with none of it."""
    return " ".join("x.org/page" if n == position else f"other{n}.org/" for n in range(1, depth + 1))


def write(root, *snapshots, depth=10):
    """Each snapshot gives x.org's position (0 if it has none), or a failure, by keyword."""
    for day, found in enumerate(snapshots):
        rows = [search(k, v if v is DOWN else at(v, depth), day, num_results=depth) for k, v in found.items()]
        write_snapshot(root / f"day{day}", day, rows)
    return root / "*"


def trend(folders, names, **parameters):
    return columns(analysis(folders, "share_of_voice", domain="x.org", **parameters), names)


@pytest.mark.parametrize("seed", range(2, 6))
def test_with_rankings_fixed_nothing_moves_a_trend(tmp_path, seed):
    chance, drift = random.Random(seed), seed % 3 * 4
    sites = ["x.org/a", "x.org/b", "y.org/", *(f"other{n}.org/" for n in range(37))]
    rankings = [chance.sample(sites, 30) for _ in range(70)]
    boxes = [[("answer_box", "", chance.choice(sites[:5]))] * (chance.random() < 0.3) for _ in rankings]
    for day in range(6):
        rows, usual = [], chance.choice([8, 10, 10, 20, 30] if seed % 2 else [10, 20, 30])
        for n in chance.sample(range(day * drift, day * drift + 22), 20):
            depth = chance.choice([usual] * 9 + [30])
            hits = " ".join(rankings[n][:depth])
            row = chance.choices(
                [
                    search(f"k{n}", hits, day, features=boxes[n], num_results=depth),
                    search(f"k{n}", DOWN, num_results=depth),
                    search(f"k{n}", None, num_results=depth),
                    search(f"k{n}", "x.org/", day, provider=f"fallback {day}", num_results=depth),
                ],
                [30 if drift else 100, 1, 1, 1],
            )[0]
            row.query.extra = f'{{"volume": {chance.randrange(1, 1000)}}}'
            rows.append(row)
        write_snapshot(tmp_path / f"{chance.random():.6f}", day, rows)
    folders = tmp_path / "*"
    shares = analysis(
        folders, "share_of_voice", domain="x.org,y.org,x.org/b", **[{}, {"volume": "volume"}][seed > 2]
    )
    assert len(shares) == 18
    assert all(each["share_pct"] > 0 and each["linked"] >= bool(drift) for each in shares)
    assert len(set(columns(shares, f"domain {FIGURES}"))) == 3
    cited = columns(analysis(folders, "citations"), "domain searches share_pct also_ranked")
    assert cited and {cited.count(each) for each in cited} == {6}
    moved = {each["movement"] for each in analysis(folders, "rank_history", domain="x.org,y.org")}
    assert "same" in moved and not moved & {"up", "down", "new", "lost"}


def test_swapped_keywords_are_left_out_and_counted(tmp_path):
    kept = {"a": 4, "b": 6, "c": 8, "d": 10}
    folders = write(tmp_path, kept | {"old": 9}, kept | {"old": 9}, kept | {"d": 6, "brand": 1, "brand 2": 1})
    assert trend(folders, "mean_position top_3 answered added dropped left_out linked") == [
        (7, 0, 4, 0, 0, 1, False),
        (7, 0, 4, 0, 0, 1, False),
        (6, 0, 4, 2, 1, 2, False),
    ]
    assert trend(folders, "mean_position answered", like_for_like="false") == [(7.4, 5), (7.4, 5), (4.33, 6)]
    assert "In day2: 2 added, 1 dropped." in write_report(folders, parameters={"domain": "x.org"}).read_text()
    with pytest.raises(UsageError, match="true or false"):
        trend(folders, "answered", like_for_like="perhaps")


def test_a_drifting_list_is_linked_step_by_step(tmp_path):
    folders = write(
        tmp_path,
        {"a": 9, "b": 8, "c": 8},
        {"b": 7, "c": 7, "d": 2},  # b and c rose by 1
        {"c": DOWN, "d": 2, "e": 3},  # nothing moved
        {"c": 3, "d": 2, "e": 3, "f": 1},  # c rose by 4
        {"e": 5, "f": 3},  # both fell by 2
    )
    assert trend(folders, "mean_position linked") == [
        (pytest.approx(x, abs=0.01), True) for x in (4.33, 3.33, 3.33, 2, 4)
    ]


def test_a_snapshot_that_has_only_begun_does_not_set_the_level(tmp_path):
    whole = {"a": 1, "b": 5, "c": 9, "d": 5, "e": 5}
    assert trend(write(tmp_path, whole, whole, {"a": 1}), "mean_position answered") == [(5, 5)] * 3


@pytest.mark.parametrize("half_done", [0, 2])
def test_a_half_done_snapshot_shows_only_the_moves_that_it_saw(tmp_path, half_done):
    days = [dict.fromkeys("abcde", 7)] * 3
    days[half_done] = dict.fromkeys("abcde", DOWN) | {"a": 2}
    expected = [(6, 1) if day == half_done else (7, 0) for day in range(3)]
    assert trend(write(tmp_path, *days), "mean_position top_3") == expected


def for_a_client(folders):
    html = write_report(folders, parameters={"domain": "x.org"}, client=True).read_text()
    return " ".join(re.sub("(?s)<style.*?</style>|<.*?>", " ", html).split())


def test_dropping_out_is_no_gain_and_gaps_lead_a_clients_report(tmp_path):
    text = for_a_client(write(tmp_path, {"a": 2, "b": 8, "c": 1}, {"a": 2, "b": 0, "c": DOWN}))
    assert "▲" not in text and "Mean position 2.0 in 1 search; was 5.0 in 2" in text
    assert text.index("1 of the 3 searches had no fresh answer") < text.index("Share of voice")


def test_the_first_snapshot_of_another_provider_is_shown_by_itself(tmp_path):
    write(tmp_path, {"a": 9}, {"a": 8})
    write_snapshot(tmp_path / "day2", 2, [search("a", at(3), 2, provider="b")])
    text = for_a_client(tmp_path / "*")
    assert "▲" not in text and "day2 has other searches or another source" in text
    assert "day2 1 search Domain Mean position Found In top 3 x.org 3.0 1 1" in text


def test_lists_with_nothing_in_common_give_no_trend(tmp_path):
    folders = write(tmp_path, {"a": 9}, {"b": 1})
    assert trend(folders, "share_pct answered left_out") == [(None, 0, 1)] * 2
    assert "There is no trend" in write_report(folders).read_text()


def test_nothing_is_called_top_10_that_saw_eight(tmp_path):
    write(tmp_path, {"a": 2, "b": 9}, depth=8)
    write_snapshot(
        tmp_path / "later", 1, [search(k, at(n, 30), 1, num_results=30) for k, n in [("a", 2), ("b", 9)]]
    )
    assert trend(tmp_path / "*", "mean_position searches top_10 depth") == [(2, 1, None, 8)] * 2
    assert analysis(tmp_path / "later", "rank_changes", tmp_path / "day0") == []
    for client in (False, True):
        assert not re.search("top 10", write_report(tmp_path / "*", client=client).read_text(), re.IGNORECASE)


def test_an_answer_that_ends_pages_early_saw_no_further(tmp_path):
    for day, hits in enumerate([at(15, 30), at(0, 10)]):
        write_snapshot(tmp_path / str(day), day, [search("a", hits, day, num_results=100)])
    assert trend(tmp_path / "*", "share_pct depth") == [(0, 10)] * 2


@pytest.mark.parametrize("written", ["3000", '"3,000"', '"3.000"', '"3 000"', '" 3k"', "3000.0"])
def test_volumes_weigh_share_of_voice(tmp_path, written):
    rows = [search("big", "x.org/"), search("small", "y.org/"), search("none", "y.org/")]
    for row, cell in zip(rows, [written, "1000", '"-"'], strict=True):
        row.query.extra = f'{{"Avg. searches/month": {cell}}}'
    assert trend(write_snapshot(tmp_path, 0, rows), "share_pct", volume="avg. searches/month") == [(75,)]


def test_a_volume_that_cannot_be_used_is_named(tmp_path):
    (row := search("ash", "x.org/")).query.extra = '{"Volume": "1K – 10K", "Team": "a"}'
    write_snapshot(tmp_path, 0, [row])
    with pytest.raises(UsageError, match=r'^--set volume: "ash" has "1K – 10K" under Volume'):
        trend(tmp_path, "share_pct", volume="Volume")
    with pytest.raises(UsageError, match=r'under "vol".*: Team, Volume'):
        write_report(tmp_path, parameters={"volume": "vol"})
