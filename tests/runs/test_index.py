"""The index of hashes, and the ids that rest on it, against plain Python."""

from collections import Counter
from hashlib import blake2b

import msgspec
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from querymill.runs import ids
from querymill.runs.ids import HashIndex
from querymill.stages import identity
from querymill.stages.records import Options, Row
from querymill.stages.sqlite import Scratch

seeded = settings(max_examples=60, deadline=None, derandomize=True, database=None)
hashes = st.sampled_from([0, 1, -1, 2**63 - 1, -(2**63), *(n * 2**41 + n % 3 for n in range(20))])


@seeded
@given(st.lists(st.dictionaries(hashes, st.integers(1, 2**32 - 1))), st.lists(hashes))
def test_the_index_is_a_dict_also_when_its_slots_run_out(tmp_path_factory, batches, asked):
    expected = {}
    with Scratch(tmp_path_factory.mktemp("index") / "index") as scratch:
        index = HashIndex(scratch, slots=7)
        for batch in batches:
            index.put(np.array(list(batch), np.int64), np.array(list(batch.values()), np.int64))
            expected |= batch
            assert index.get(np.array(asked, np.int64)).tolist() == [expected.get(n, 0) for n in asked]


def released_id(text, earlier):
    def number(data):
        return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)

    first = number(msgspec.json.encode((None, text, None, None, "")))
    return f"{(number(b'%d %d' % (first, earlier)) if earlier else first) + 2**63:016x}"


@seeded
@given(st.lists(st.lists(st.sampled_from("abcdeé"))))
def test_ids_do_not_depend_on_how_the_list_is_cut(tmp_path_factory, batches):
    seen, streamed = Counter(), ids.StreamIds(Options(), "normal", 10_000)
    with Scratch(tmp_path_factory.mktemp("ids") / "ids") as scratch:
        known = ids.RowIds(scratch, Options(), "normal")
        for batch in batches:
            for text, query in zip(batch, known.identify(list(map(Row, batch))), strict=True):
                assert query.query_id == released_id(text, seen[text])
                assert streamed.identify([Row(text)]) == [query]
                seen[text] += 1


@settings(seeded, max_examples=300)
@given(st.lists(st.sampled_from([*"aZ9 \t\x1f-+'.,;:?!\x7f", "OR", "AND", "NOT", "site:"])).map("".join))
def test_the_short_ways_fold_text_as_the_long_way_does(text):
    long_way = identity.normal(text + "\u200b")  # which is dropped, and is not ASCII
    assert identity.normal(text) == long_way.removesuffix("\u200b")
