"""A sentence embedding model, run by ONNX Runtime on one thread."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from querymill.stages.errors import ConfigError, missing_extra
from querymill.stages.text import printable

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
