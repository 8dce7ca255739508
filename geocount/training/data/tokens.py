"""The frozen encoder's view of windows. It is dear and never changes, so each window is encoded once."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from geocount.arrays import Array
from geocount.engines.loading import LazyEngine, open_engine
from geocount.files import digest, write_bytes
from geocount.methods.options import TOKEN_PX, TOKEN_WIDTH, WINDOW_PX
from geocount.model.file import load_model

_SHAPE = (TOKEN_WIDTH, WINDOW_PX // TOKEN_PX, WINDOW_PX // TOKEN_PX)
# Tokens are kept in a byte each, as this many times their signed square root: most lie under 10, and a few near 100.
_ROOT_GAIN = 12
# 2.8 GB. Windows past these are encoded at each use.
_MOST_KEPT = 6000


def pack_tokens(tokens: Array) -> Array:
    levels: Array = np.copysign(_ROOT_GAIN * np.sqrt(np.abs(tokens)), tokens)
    return levels.round().clip(-127, 127).astype(np.int8)


def unpack_tokens(levels: Array) -> Array:
    roots = levels * np.float32(1 / _ROOT_GAIN)
    tokens: Array = roots * np.abs(roots)
    return tokens


class Encoder:
    """Starts loading at once. `source` is the frozen encoder's weights, and `folder` is where tokens are kept."""

    def __init__(self, source: Path | bytes, device: str, folder: Path) -> None:
        # Any model's engine would do, and this one's is most likely compiled already.
        model = replace(load_model("large"), encoder_source=source)
        self._engine = LazyEngine(lambda: open_engine(model, device, compiled=True))
        self._engine.start()
        self._folder = folder
        self._lock = threading.Lock()
        self._kept = {path.stem for path in folder.glob("*.tokens")}

    @property
    def keeps_tokens(self) -> bool:
        """A CUDA card encodes a window again sooner than a disk gives it back."""
        return not self._engine().description.startswith("cuda")

    def encode(self, windows: Sequence[Array]) -> list[Array]:
        """For windows that will not come again."""
        return self._engine().encode(windows)

    def recall(self, windows: Sequence[Array]) -> list[Array]:
        """For windows that will."""
        if not self.keeps_tokens:
            return self.encode(windows)
        names = [digest(window.tobytes()) for window in windows]
        with self._lock:
            missing = {name: window for name, window in zip(names, windows, strict=True) if name not in self._kept}
            fresh = dict(zip(missing, map(pack_tokens, self.encode(list(missing.values()))), strict=True))
            for name, levels in fresh.items():
                if len(self._kept) < _MOST_KEPT:
                    write_bytes(self._folder / f"{name}.tokens", levels.tobytes())
                    self._kept.add(name)
        return [unpack_tokens(fresh[name] if name in fresh else self._read(name)) for name in names]

    def _read(self, name: str) -> Array:
        return np.fromfile(self._folder / f"{name}.tokens", np.int8).reshape(_SHAPE)

    def close(self) -> None:
        self._engine.close()
