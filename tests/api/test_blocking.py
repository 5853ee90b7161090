import asyncio
import inspect
import pickle

import pandas
import pyarrow
import pytest
from support.sandbox import sandbox

import querymill

TABLE = {"id": ["01", "02"], "query": ["oak", "elm"]}


@pytest.fixture(scope="module")
def config():
    with sandbox(canned=True, latency=0) as served:
        yield {"providers": {"sandbox": {"base_url": served.url, "rate": "100/s"}}}


@pytest.mark.parametrize(
    "queries", [lambda: iter(TABLE["query"]), lambda: pyarrow.table(TABLE), lambda: pandas.DataFrame(TABLE)]
)
def test_run_takes_iterables_and_tables(tmp_path, config, queries):
    summary, db = querymill.run(queries(), tmp_path / "out", config=config, num_results=3)
    assert (summary.status, summary.total_results) == ("success", 6)
    assert db.sql("SELECT query FROM queries ORDER BY 1").fetchall() == [("elm",), ("oak",)]


def test_run_works_inside_a_running_asyncio_loop(tmp_path, config):
    async def cell():
        return querymill.run(["oak"], tmp_path / "out", config=config)

    assert asyncio.run(cell()).summary.queries_succeeded == 1


def test_refusals_are_recorded_as_failures(tmp_path, config):
    def approve(action):
        return "off topic" if action.target == "elm" or action.kind == "fetch" else None

    summary, db = querymill.run(["oak", "elm"], tmp_path / "out", config=config, approve=approve, pages=1)
    assert summary.requests == 1
    assert db.sql("SELECT query, kind FROM errors").fetchall() == [("elm", "refused")]
    assert db.sql("SELECT error FROM pages").fetchall() == [("the fetch was refused: off topic",)]


async def test_stream_reads_a_file(tmp_path, config):
    (path := tmp_path / "list.csv").write_text("id,query\n01,oak\n02,Oak\n")
    async with querymill.stream(path, config=config) as results:
        assert [(each.id, each.source) async for each in results] == [("01", "provider"), ("02", "duplicate")]


def test_run_and_arun_show_one_signature_and_can_be_sent_to_a_process():
    assert inspect.signature(querymill.run) == inspect.signature(querymill.arun)
    assert list(inspect.signature(querymill.run).parameters)[:2] == ["queries", "out"]
    assert pickle.loads(pickle.dumps(querymill.run)) is querymill.run


def test_every_public_name_exists_and_every_error_is_in_one_tree():
    public = [getattr(querymill, name) for name in querymill.__all__]
    errors = [each for each in public if isinstance(each, type) and issubclass(each, Exception)]
    assert len(errors) == 10 and all(issubclass(each, querymill.QuerymillError) for each in errors)
