"""The queries seen so far, on disk, filed under their outlines."""

import uuid
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from pathlib import Path

from querymill.stages.similar.model import Model
from querymill.stages.similar.settings import SimilarSettings
from querymill.stages.similar.wording import Wording, doubts, wording
from querymill.stages.sqlite import open_scratch, writing
from querymill.stages.text import storable

_CANDIDATES = 8  # bounds the work for one query, whatever the list holds
_WORD_THRESHOLD = 0.8  # "hotels" are more than one hotel, but "windows" may be no window at all
_SCHEMA = """
CREATE TABLE seen (outline BLOB, key TEXT, text TEXT, PRIMARY KEY (outline, key)) WITHOUT ROWID;
"""


class SimilarIndex:
    """Finds an earlier query that is the same search. Calls block, and any thread may make one at a time.

    An item is (text, scope, key). A look-up is one B-tree search for the outline; the model then judges the
    few queries filed there, so a query with a new outline is never embedded.
    """

    def __init__(self, settings: SimilarSettings, scratch: Path) -> None:
        """Load the model. The index is a new file in the folder `scratch`, and `close` deletes it."""
        self._model = Model(settings.model)
        self._threshold = settings.threshold
        self._path = scratch / f"similar-{uuid.uuid4().hex}"
        with writing(self._path):
            self._db = open_scratch(self._path, _SCHEMA, cache_mb=8)

    def match(self, items: Sequence[tuple[str, str, str]]) -> list[str | None]:
        """For each item, the key of an earlier one of its scope, or None, in which case it is remembered.

        A matched item is not remembered, so small differences cannot add up along a chain.
        """
        with writing(self._path):
            return [self._match(storable(text), scope, key) for text, scope, key in items]

    def remember(self, items: Iterable[tuple[str, str, str]]) -> None:
        """File items without looking for matches. The model is not used."""
        with writing(self._path):
            for text, scope, key in items:
                if words := wording(text := storable(text)):
                    self._add(_digest(scope, words), key, text)

    def close(self) -> None:
        self._db.close()
        self._path.unlink(missing_ok=True)

    def _match(self, text: str, scope: str, key: str) -> str | None:
        if not (words := wording(text)):
            return None
        digest = _digest(scope, words)
        rows = self._db.execute("SELECT key, text FROM seen WHERE outline = ? LIMIT ?", (digest, _CANDIDATES))
        earlier: dict[str, str] = dict(rows)
        if key in earlier:  # it is being asked again, and is no duplicate of itself
            return None
        for other_key, other_text in earlier.items():
            if self._same(text, words, other_text):
                return other_key
        self._add(digest, key, text)
        return None

    def _same(self, text: str, words: Wording, other_text: str) -> bool:
        other = wording(other_text)
        pairs = doubts(words, other) if other else None
        return (
            pairs is not None
            and all(self._model.similarity(*pair) >= _WORD_THRESHOLD for pair in pairs)
            and self._model.similarity(text, other_text) >= self._threshold
        )

    def _add(self, digest: bytes, key: str, text: str) -> None:
        self._db.execute("INSERT OR IGNORE INTO seen VALUES (?, ?, ?)", (digest, key, text))


def _digest(scope: str, words: Wording) -> bytes:
    return blake2b(f"{len(scope)} {storable(scope)}{words.outline}".encode(), digest_size=16).digest()
