"""The model file: half-precision weights and a card in one safetensors file. Nothing is unpickled."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save

from geocount.arrays import Array
from geocount.errors import InputError, reason
from geocount.files import write_bytes
from geocount.methods import method_options
from geocount.model.card import FORMAT_VERSION, Card
from geocount.model.foundation import find_encoder
from geocount.options import PathArg
from geocount.progress import Progress

SHIPPED = {name: Path(__file__).with_name(f"{name}.safetensors") for name in ("bundled", "large")}
FILE_NAME = "model.safetensors"
MAX_MODEL_BYTES = 2**30
_CARD_KEY = "geocount"


@dataclass(frozen=True)
class Model:
    """A checked model file, held as bytes so that it can travel to a worker."""

    name: str
    card: Card
    content: bytes = field(repr=False)
    # The frozen encoder's weights, once `ready` has found them. They too travel as bytes.
    encoder_source: Path | bytes | None = field(default=None, repr=False)

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def weights(self) -> dict[str, Array]:
        return load(self.content)

    def ready(self, progress: Progress | None = None, patience_s: float | None = None) -> Model:
        """This model with its frozen encoder at hand, if it has one, which may take a download."""
        if not self.card.foundation or self.encoder_source:
            return self
        return replace(self, encoder_source=find_encoder(progress or Progress(), patience_s))

    def encoder_weights(self) -> bytes:
        source = self.ready().encoder_source
        assert source is not None
        return source if isinstance(source, bytes) else source.read_bytes()

    def misfit(self) -> InputError:
        return InputError(f"{self.name} holds weights that do not fit its card; train a new model.")

    def save(self, path: Path) -> None:
        write_bytes(path, self.content)


def _checksum(weights: dict[str, Array]) -> str:
    state = hashlib.sha256()
    for name in sorted(weights):
        state.update(weights[name].tobytes())
    return state.hexdigest()


def pack_model(card: Card, weights: dict[str, Array]) -> Model:
    def compact(values: Array) -> Array:
        # Vectors are tiny, and a batch norm's variances can lie outside the range of half precision.
        return values.astype(np.float16 if values.ndim > 1 else values.dtype, order="C")

    stored = {name: compact(values) for name, values in weights.items()}
    # One key only: safetensors writes several in no fixed order, and equal models should be equal files.
    header = json.dumps({**json.loads(card.to_json()), "weights_sha256": _checksum(stored)})
    return Model(FILE_NAME, card, save(stored, {_CARD_KEY: header}))


def model_path(location: PathArg) -> Path:
    """The file that a model argument means: itself, the one in a run folder, or one that ships."""
    if isinstance(location, str) and location in SHIPPED:
        return SHIPPED[location]
    path = Path(location).expanduser()
    return path / FILE_NAME if path.is_dir() else path


def load_model(location: PathArg = "bundled") -> Model:
    path = model_path(location)
    if not path.is_file():
        raise InputError(
            f"{path} does not exist; give auto, bundled, large, a model file, or a folder that geocount train wrote."
        )
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise ValueError("it is over the limit of 1 GB")
        with safe_open(path, "numpy") as file:
            fields = json.loads((file.metadata() or {}).get(_CARD_KEY, "null"))
        if not isinstance(fields, dict):
            raise ValueError("it has no model card")
        if fields["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer geocount; upgrade geocount to use it.")
        checksum = fields.pop("weights_sha256")
        model = Model(str(location), Card.from_fields(fields), path.read_bytes())
        if _checksum(model.weights()) != checksum:
            raise ValueError("its weights do not match their checksum")
    except InputError:
        raise
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged or is not a geocount model ({reason(error)}); copy it again, or train a new one."
        ) from error
    method_options(model.card.method, model.card.options)
    return model
