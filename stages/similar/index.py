"""The queries seen so far, on disk and filed under their outlines, and the model that judges a match."""

import uuid
from collections.abc import Iterable, Sequence
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path
from typing import Any

from querymill.stages.errors import ConfigError, missing_extra
from querymill.stages.similar.settings import SimilarSettings
from querymill.stages.similar.wording import Wording, doubts, wording
from querymill.stages.sqlite import open_scratch, writing
from querymill.stages.text import printable, storable

_FILES = "tokenizer.json and onnx/model.onnx"


class Model:
    def __init__(self, name: str) -> None:
        try:
            import onnxruntime  # type: ignore[import-untyped]
            from tokenizers import Tokenizer, Truncation

            tokenizer, weights = _locate(name)
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = options.inter_op_num_threads = 1
            options.log_severity_level = 4
            self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
            self._tokenizer = Tokenizer.from_file(tokenizer).compile()
            self._truncation = Truncation(max_length=256)
            self._inputs = [item.name for item in self._session.get_inputs()]
            self._vector = lru_cache(maxsize=4096)(self._embed)
            self._vector("a first query")
        except ImportError as error:
            raise missing_extra("Semantic dedup", "similar") from error
        except Exception as error:  # the hub, the tokenizer and the runtime share no base class
            reason = printable(str(error).strip().partition("\n")[0])[:200]
            raise ConfigError(
                f'[similar] cannot load the model "{name}": {reason}. Set `model` to a folder, or to a '
                f"Hugging Face model that this machine can download. It must have {_FILES}."
            ) from error

    def similarity(self, one: str, other: str) -> float:
        """The cosine of the angle between two texts."""
        return float(self._vector(one) @ self._vector(other))

    def _embed(self, text: str) -> Any:
        import numpy as np

        ids = np.array(
            [self._tokenizer.encode(text, padding=None, truncation=self._truncation).ids], np.int64
        )
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._session.run(None, {name: feed[name] for name in self._inputs})[0][0]
        vector = output.mean(axis=0) if output.ndim == 2 else output
        return vector / np.linalg.norm(vector)


def _locate(name: str) -> Sequence[str]:
    """The tokenizer and the weights. What has been downloaded once is used without the network."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        weights = folder / "model.onnx" if (folder / "model.onnx").exists() else folder / "onnx/model.onnx"
        return str(folder / "tokenizer.json"), str(weights)
    if name.startswith((".", "/", "~")):
        raise FileNotFoundError("there is no such folder")

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    return [
        path if isinstance(path := try_to_load_from_cache(name, file), str) else hf_hub_download(name, file)
        for file in ("tokenizer.json", "onnx/model.onnx")
    ]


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
