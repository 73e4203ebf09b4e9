"""The frozen networks of taught bundles, from the Hugging Face hub or from a folder."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from gateway.errors import OfframpError, UsageError
from gateway.inputs.image.spec import ImageInput
from gateway.model.matrix import Floats, Matrix, matrix, unit_rows
from offramp.calibration.progress import note, progress
from offramp.kinds.image.hugging_face import FILTERS
from offramp.teach.cache import cached, identity_of, read_cached, write_cached

PROMPTS_AT_ONCE = 16
MOST_CACHED_PROMPTS = 5000


@dataclass(frozen=True)
class EmbeddingNetwork:
    """An ONNX graph whose outputs are `embedding` and perhaps `signature`."""

    name: str
    input: ImageInput
    graph: bytes


def backbone(source: str, size: int) -> EmbeddingNetwork:
    """A convolutional network in timm's format, for the gateway."""
    folder = _folder_of(source if "/" in source or Path(source).is_dir() else f"timm/{source}", "--network")

    def export() -> bytes:
        import timm

        from offramp.teach.exporting import export_backbone

        note(f"Exporting {source}.")
        logging.getLogger("timm").setLevel(logging.ERROR)  # it warns that the classifier's weights are not used
        with _loading(source, "--network", "a convolutional network in timm's format"):
            network = timm.create_model(f"local-dir:{folder}", pretrained=True, features_only=True, exportable=True)
            return export_backbone(network, size)

    graph = cached(f"backbone {size} {identity_of(folder)}", export)
    return EmbeddingNetwork(Path(source).name.partition(".")[0], ImageInput(size, size), graph)


class ImageTextModel:
    """A SigLIP or SigLIP 2 model with a fixed input size. Its weights are loaded only for what is not in the cache."""

    def __init__(self, source: str) -> None:
        self._source, self._folder = source, _folder_of(source, "--cloud-model")
        self._identity = identity_of(self._folder)
        with self._loading():
            config = json.loads((self._folder / "config.json").read_bytes())
            if config.get("model_type") != "siglip":
                raise ValueError(f"its model_type is {config.get('model_type')!r}")
            self._size = int(config["vision_config"].get("image_size", 224))
            processor = json.loads((self._folder / "preprocessor_config.json").read_bytes())
            self._mean, self._std = processor["image_mean"], processor["image_std"]
            self._interpolation = FILTERS[processor.get("resample", Image.Resampling.BICUBIC)]

    @cached_property
    def network(self) -> EmbeddingNetwork:
        graph = cached(f"image tower {self._identity}", self._export)
        spec = ImageInput(self._size, self._size, interpolation=self._interpolation)
        return EmbeddingNetwork(Path(self._source).name, spec, graph)

    @cached_property
    def scale(self) -> float:
        """The factor that turns a cosine similarity into a logit."""
        return float(cached(f"scale {self._identity}", lambda: str(self._model.logit_scale.exp().item()).encode()))

    def embed(self, prompts: Sequence[str]) -> Floats:
        """A row of length 1 for each prompt."""
        key = f"prompts {self._identity}"
        stored = read_cached(key)
        known = msgspec.msgpack.decode(stored, type=dict[str, Matrix]) if stored else {}
        if new := [prompt for prompt in dict.fromkeys(prompts) if prompt not in known]:
            known |= zip(new, map(matrix, self._embedded(new)), strict=True)
            write_cached(key, msgspec.msgpack.encode(dict(list(known.items())[-MOST_CACHED_PROMPTS:])))
        return unit_rows(np.stack([known[prompt].values for prompt in prompts]))

    def _embedded(self, prompts: list[str]) -> Iterator[Floats]:
        import torch
        from transformers import AutoTokenizer

        model = self._model
        with self._loading():
            tokenizer = AutoTokenizer.from_pretrained(self._folder)
        length = model.config.text_config.max_position_embeddings  # it was trained on text padded to this length
        with progress("Reading the words", len(prompts)) as advance:
            for start in range(0, len(prompts), PROMPTS_AT_ONCE):
                batch = prompts[start : start + PROMPTS_AT_ONCE]
                tokens = tokenizer(batch, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
                with torch.inference_mode():
                    rows = model.text_model(input_ids=tokens["input_ids"]).pooler_output.numpy()
                advance(len(batch))
                yield from rows

    @cached_property
    def _model(self) -> Any:
        import torch
        from transformers import AutoModel
        from transformers.utils import logging as their_logging

        their_logging.set_verbosity_error()
        their_logging.disable_progress_bar()
        with self._loading():
            model, report = AutoModel.from_pretrained(
                self._folder, attn_implementation="eager", dtype=torch.float32, output_loading_info=True
            )
            if report["missing_keys"]:
                raise ValueError(f"its weights lack {min(report['missing_keys'])}")
        return model.eval()

    def _export(self) -> bytes:
        from offramp.teach.exporting import export_image_tower

        note(f"Exporting {self._source}.")
        return export_image_tower(self._model.vision_model, self._size, self._mean, self._std)

    def _loading(self) -> Any:
        return _loading(self._source, "--cloud-model", "a SigLIP or SigLIP 2 model with a fixed input size")


def _folder_of(source: str, option: str) -> Path:
    """The hub's client shows the download, and uses its own cache when the hub cannot be reached."""
    if Path(source).is_dir():
        return Path(source)
    if source.startswith((".", "/", "~")) or source.count("/") != 1:
        raise UsageError(f"{option}: {source} is neither a folder nor a name on the hub, such as owner/model")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(source, allow_patterns=["*.json", "*.safetensors", "*.model"]))
    except Exception as error:  # the hub's client and its HTTP library share no base class
        raise OfframpError(
            f"{source} could not be downloaded: {_one_line(error)} Check the name and the connection, or copy the "
            f"model's files into a folder and give that to {option}."
        ) from error


@contextmanager
def _loading(source: str, option: str, wanted: str) -> Iterator[None]:
    try:
        yield
    except (OfframpError, ModuleNotFoundError):
        raise
    except Exception as error:  # each library has its own exceptions
        raise UsageError(f"{option}: {source} is not {wanted}: {_one_line(error)}") from error


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
