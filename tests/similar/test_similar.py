import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.servers import missing

from querymill.stages.errors import ConfigError, StorageError
from querymill.stages.similar import english
from querymill.stages.similar.index import Model, SimilarIndex
from querymill.stages.similar.settings import SimilarSettings
from querymill.stages.similar.wording import doubts, wording

SAME = [
    ("How do I descale my kettle?", "how to descale a kettle"),
    ("what is the population of Peru", "peru population"),
    ("cheap hotels in Ghent", "inexpensive ghent hotels"),
    ("flights from Oslo to Cork", "oslo to cork flights"),
    ("merge two lists in Python", "python merge 2 lists"),
    ("difference between frogs and toads", "frogs vs toads"),
    ("garden shed plan", "garden shed plans"),
    ("free printable wall calendar 2027", "2027 wall calendar printable free"),
]
APART = [
    ("flights oslo to cork", "flights cork to oslo"),
    ("bus from oslo to cork", "bus to oslo from cork"),
    ("gbp in yen", "yen gbp"),
    ("2019 vs 2020 inflation", "2020 vs 2019 inflation"),
    ("hotels in sydney", "hotels in melbourne"),
    ("pixel 8 case", "pixel 9 case"),
    ("5! in python", "5 in python"),
    ("bread with yeast", "bread without yeast"),
    ("why does bread rise", "why doesn't bread rise"),
    ("sugar free cookies online", "free sugar cookies online"),
    ("class a motorhome", "class motorhome"),
    ("bears in chicago", "chicago bears"),
    ("history of museums", "museum of history"),
    ("hotel california", "california hotels"),
    ("photos of kids", "photos for kids"),
    ("predator trailer", "predators trailer"),
    ("the batman cast", "batman cast"),
    ("tickets for Big Bend", "tickets for Large Bend"),
    ("medicare advantage", "medicare benefits"),
    ("fixed cost", "fixed price"),
    ("snake in python", "python snake"),
    ("customs form", "custom form"),
    ('"hotels in ghent"', '"ghent hotels"'),
    ("hotels in ghent -hostel", "ghent hostel hotels"),
    ("काम", "कम"),
]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    try:
        opened = SimilarIndex(SimilarSettings(), tmp_path_factory.mktemp("similar"))
    except ConfigError as error:
        missing(f"the similar extra and its model ({error})")
    with closing(opened):
        yield opened


def merges(index, first, second):
    scope = f"{first} {second}"
    return index.match([(first, scope, "first"), (second, scope, "second")]) == [None, "first"]


@pytest.mark.parametrize(("one", "other"), SAME)
def test_rewordings_merge(index, one, other):
    assert merges(index, one, other) and merges(index, other, one)


@pytest.mark.parametrize(("one", "other"), APART)
def test_other_searches_stay_apart(index, one, other):
    assert not merges(index, one, other) and not merges(index, other, one)


def test_scopes_resume_and_threads(index):
    index.remember([("hotels in Ghent", "exa", "k1")])
    items = [("ghent hotels", "exa", "k2"), ("ghent hotels", "brave", "k3"), ("hotels ghent", "brave", "k4")]
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(index.match, items).result() == ["k1", None, "k3"]
    assert index.match([("hotels in Ghent", "exa", "k1")]) == [None]  # never its own duplicate


def test_new_outlines_do_not_use_the_model(index, monkeypatch):
    monkeypatch.setattr(Model, "similarity", None)
    assert index.match([(f"hotels in district {n}", "many", str(n)) for n in range(500)]) == [None] * 500


def test_a_model_folder_a_strict_threshold_and_no_file_left(index, tmp_path):
    from huggingface_hub import try_to_load_from_cache

    folder = Path(try_to_load_from_cache(SimilarSettings().model, "tokenizer.json")).parent
    with closing(
        SimilarIndex(SimilarSettings(model=str(folder), threshold=0.999), tmp_path / "work")
    ) as strict:
        assert not merges(strict, *SAME[0])
        assert merges(strict, "ghent hotels", "Ghent hotels")
    assert not list((tmp_path / "work").iterdir())
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="cannot write"):
        SimilarIndex(SimilarSettings(), tmp_path / "file")


def test_a_missing_model_or_extra_says_what_to_do(index, tmp_path, monkeypatch):
    for model in (tmp_path, tmp_path / "nowhere"):
        with pytest.raises(ConfigError, match=r"cannot load the model.*tokenizer\.json"):
            SimilarIndex(SimilarSettings(model=str(model)), tmp_path)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ConfigError, match=r"pip install .*\[similar\]"):
        SimilarIndex(SimilarSettings(), tmp_path)


@pytest.mark.parametrize("table", [{"threshold": 0}, {"threshold": 85}, {"treshold": 0.9}])
def test_bad_settings(table):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(table, SimilarSettings)


WORDS = "the a how to from in of for best hotels weather flights python 2026 nearby free online"
WORDS += " 's ? - vs do i \ud800 İ"
QUERIES = st.lists(st.sampled_from([*WORDS.split(), *sorted(english.SYNONYMS)[:5]]), max_size=6)


@settings(max_examples=300)
@given(QUERIES, st.integers(0, 6), st.sampled_from(["not", "without", "17", "zanzibar"]))
def test_a_number_name_or_negation_always_changes_the_outline(words, at, extra):
    plain, longer = wording(" ".join(words)), wording(" ".join([*words[:at], extra, *words[at:]]))
    assert plain is None or doubts(plain, plain) == []
    assert plain is None or longer is None or plain.outline != longer.outline
