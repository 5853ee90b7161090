import random

import pytest
from support.command import querymill
from support.guides import blocks, follow
from support.servers import missing

from querymill.bench.runner import benchmark


def page(name, content="Nothing here."):
    return {"id": name, "url": f"https://a.org/{name}", "title": "A page", "content": content}


def number(query):
    return int(query.split()[-1])


def by_name(ran):
    return {each["provider"]: each for each in ran.json["providers"]}


def test_gold_gives_figures_a_verdict_scores_and_a_report(arena):
    arena.rows(
        {
            "query": f"question {n}",
            "gold": f"Zoë {n}",
            "links": f"['https://a.org/Zo%C3%AB_{n}', 'https://b.org']",
        }
        for n in range(40)
    )

    def right(query):
        return page(f"Zoë_{number(query)}", f"It is ZOE {number(query)}.")

    arena.engine("good", lambda q: [page("x"), right(q)] if number(q) < 30 else [page("x")], cost=0.003)
    arena.engine("poor", lambda q: [right(q)] if number(q) >= 36 else [], cost=0.001)
    arena.engine("wordy", lambda q: [page("y", "word " * 300 + f"Zoë {number(q)}")])
    flags = ("--gold-answer", "gold", "--gold-urls", "links")
    ran = arena.bench(*flags, "--json")
    found, good = ran.json, by_name(ran)["good"]
    assert ran.code == 0
    assert [good[name] for name in ("answer_recall", "mrr", "url_recall")] == [0.75, 0.375, 0.375]
    assert good["cost_per_correct_usd"] == pytest.approx(0.004)
    assert good["intervals"]["answer_recall"] == pytest.approx([0.596, 0.860], abs=0.002)
    assert by_name(ran)["wordy"]["answer_recall"] == 0
    assert found["pooled"] == {"answer_recall": 0.85, "url_recall": 0.425}
    assert found["fusion"]["answer_recall"] == 0.85 and found["fusion"]["mrr"] < 0.375
    first = found["comparisons"][0]
    assert [first[name] for name in ("a", "b", "wins", "losses", "winner")] == ["good", "poor", 30, 4, "good"]
    assert first["low"] < first["difference"] == 0.65 < first["high"] and len(found["comparisons"]) == 12
    assert found["verdict"].startswith("good leads on answer recall over 40 queries")
    sql = "SELECT avg(value) FROM {scores} JOIN {queries} USING (query_id, provider) WHERE metric = 'mrr'"
    assert arena.sql(f"{sql} AND provider = 'good'") == [(0.375,)]

    assert arena.bench(*flags).out.startswith(found["verdict"])
    assert arena.sql("SELECT count(*) FROM {queries}") == [(120,)]
    assert querymill("report", arena.out).code == 0
    html = (arena.out / "report.html").read_text("utf-8")
    assert (
        html.index(found["verdict"]) < html.index("against cost and against latency") < html.index('"tiles"')
    )


def test_qrels_figures_equal_those_of_ir_measures_on_the_run_file(arena, tmp_path):
    try:
        import ir_measures
    except ImportError:
        missing("ir_measures")
    draw = random.Random(5)
    rankings = [
        [{"id": d, "title": "t"} for d in draw.sample(range(25), draw.randint(1, 8))] for _ in range(30)
    ]
    arena.rows({"id": f"t{n}", "query": "so many words " * 4 * (n < 7) + f"topic {n}"} for n in range(30))
    for name in ("one", "two"):
        arena.engine(name, lambda query: rankings[number(query)])
    qrels = tmp_path / "qrels"
    judged = [(n, draw.sample(range(25), 12)) for n in range(26)]
    qrels.write_text("".join(f"t{n} 0 {d} {at % 4}\n" for n, ids in judged for at, d in enumerate(ids)))
    ran = arena.bench("--qrels", qrels, "--json")
    measures = {"ndcg": "nDCG@8", "recall": "R@8", "ap": "AP@8", "rr": "RR@8", "precision": "P@8"}
    theirs = ir_measures.calc_aggregate(
        map(ir_measures.parse_measure, measures.values()),
        list(ir_measures.read_trec_qrels(str(qrels))),
        list(ir_measures.read_trec_run(str(arena.out / "trec" / "one.run"))),
    )
    ours = {measure: by_name(ran)["one"][name] for name, measure in measures.items()}
    assert ours == pytest.approx({str(measure): value for measure, value in theirs.items()})
    assert ran.json["overlap"][0]["jaccard"] == 1  # though each made-up URL holds its index's name
    assert ran.json["verdict"].startswith("No difference shows between one")
    assert "4 of 30 queries have no relevant document" in ran.err and "one, 7 of 30 queries" in ran.err


def test_failed_and_pending_queries_score_nothing(arena):
    arena.rows({"query": f"question {n}", "gold": "yes"} for n in range(20))
    right = [page("x", "yes")]
    arena.engine("sound", lambda q: right)
    arena.engine("failing", lambda q: 400 if number(q) in (17, 19) else right, batch_size=1, concurrency=1)
    arena.engine("locked", lambda q: 401 if number(q) >= 5 else right, batch_size=1, concurrency=1)
    ran = arena.bench("--gold-answer", "gold", "--json")
    figures = [(each["answer_recall"], each["failed"], each["pending"]) for each in ran.json["providers"]]
    assert (ran.code, figures) == (4, [(1, 0, 0), (0.9, 2, 0), (0.25, 0, 15)])
    assert not any(each["winner"] for each in ran.json["comparisons"])
    assert ran.json["verdict"].startswith("No verdict: locked answered 5 of 20 queries (")
    assert "401" in ran.json["verdict"]


@pytest.mark.parametrize(
    ("index", "said"),
    [
        (
            lambda q: 400 if number(q) % 2 else [page("x", "yes")],
            "No verdict: other answered 10 of 20 queries (",
        ),
        (lambda q: [], "No verdict: other had no hit for any query"),
        (lambda q: 400 if number(q) == 7 else [page("x")], "unanswered queries score 0 (1 failed for other)"),
    ],
)
def test_no_verdict_where_a_provider_answered_too_little(arena, index, said):
    arena.rows({"query": f"question {n}", "gold": "yes"} for n in range(20))
    arena.engine("sound", lambda q: [page("x", "yes")])
    arena.engine("other", index, batch_size=1)
    found = arena.bench("--gold-answer", "gold", "--json").json
    assert said in found["verdict"]
    assert bool(found["comparisons"][0]["winner"]) != said.startswith("No verdict")


def test_ids_that_each_side_lacks_are_counted_before_spending(arena, tmp_path):
    arena.rows({"id": n * 3 // 2, "query": f"topic {n}"} for n in range(1, 61))
    server, qrels = arena.engine("only", lambda query: []), tmp_path / "qrels"
    qrels.write_text("".join(f"{n} 0 x 1\n" for n in range(1, 61)))
    ran = arena.bench("--qrels", qrels, "--queries", "5")
    assert (ran.code, server.log) == (2, [])
    assert "20 of the list's 60 ids are not in the qrels" in ran.err and "20 of the qrels' 60 ids" in ran.err
    qrels.write_text("".join(f"{n} 0 x 1\n" for n in range(1, 200)))
    ran = arena.bench("--qrels", qrels, "--dry-run")
    assert ran.code == 0 and "139 of the qrels' 199 ids are not in the list" in ran.err


def test_the_verdict_leads_and_each_warning_is_said_once(arena):
    arena.rows([{"query": "ash", "gold": "tree"}, {"query": "elm", "gold": ""}])
    arena.engine("only", lambda query: [{"id": 1, "title": "A bush"}])
    ran = arena.bench("--gold-answer", "gold", "--text-chars", "100000", "--device", "mobile")
    assert ran.out.startswith("No verdict: no hit of any provider matches the gold")
    said = ran.out + ran.err
    assert [said.count(each) for each in ("no gold answer", "no device", "fields.text")] == [1, 1, 1]


def test_a_sample_depends_on_its_seed_and_not_on_the_order(arena, tmp_path):
    asked = []
    arena.engine("only", lambda query: asked.append(number(query)) or [page("x")])

    def drawn(numbers, seed):
        asked.clear()
        rows, out = [f"part {n}" for n in numbers], tmp_path / f"{numbers[0]}-{seed}"
        flags = {"queries": 20, "sample": True, "seed": seed}
        scores = benchmark(rows, out, config=arena.config, **flags)
        assert scores.providers[0].answered == 20
        return set(asked)

    first = drawn(range(500), 1)
    assert first == drawn(range(499, -1, -1), 1) != drawn(range(500), 2) and max(first) > 250


def test_templates_make_the_queries(arena):
    arena.rows({"firm": name, "site": f"https://a.org/{name}"} for name in ("ash", "elm"))
    arena.engine("only", lambda query: [page(query.split()[0])])
    ran = arena.bench(
        "--query",
        "{firm} site",
        "--each",
        "country=DE",
        "--each",
        "country=FR",
        "--gold-urls",
        "site",
        "--json",
    )
    assert [by_name(ran)["only"][name] for name in ("answered", "url_recall", "mrr")] == [4, 1, 1]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--gold-answer", "nope"), "nope"),
        (("--gold-urls", "gold"), "holds no URL"),
        (("--load", "--find-limit"), "Choose"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_sent(arena, flags, said):
    arena.rows([{"query": "ash", "gold": "tree"}])
    server = arena.engine("only", lambda query: [])
    ran = arena.bench(*flags)
    assert (ran.code, server.log) == (2, []) and said in ran.err


def test_the_guide(arena, tmp_path, monkeypatch):
    [questions], [commands] = (blocks("compare-providers.md", language) for language in ("csv", "sh"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QUERYMILL_CONFIG", str(arena.config))
    (tmp_path / "questions.csv").write_text(
        questions + "".join(f"Is it {n}?,yes\n" for n in range(10)), "utf-8"
    )
    arena.engine("exa", lambda query: [page("x", "Yes: Viktor Sulcic, on May 19, 2004.")])
    arena.engine("brave", lambda query: [page("x")])
    _, ran, _ = follow(commands)
    assert ran.out.startswith("exa leads on answer recall over 12 queries, with 1.000 against 0.000")
    assert len(ran.out.splitlines()) < 12 and "exa leads" in (tmp_path / "trial/report.html").read_text(
        "utf-8"
    )
