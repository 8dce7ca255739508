"""The frozen encoder's weights, which are too large to ship: finding, downloading and checking them."""

import hashlib
import logging
import os
import threading
from concurrent.futures import Future
from pathlib import Path

lazy import huggingface_hub
lazy from huggingface_hub import constants as hub_settings
lazy from tqdm import tqdm

from geocount.errors import Cancelled, InputError, reason
from geocount.progress import Progress, Stage

logger = logging.getLogger(__name__)

NAME = "dinov2-small"
REPOSITORY = "timm/vit_small_patch14_dinov2.lvd142m"
FILE_NAME = "model.safetensors"
SHA256 = "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081"
FOLDER_VARIABLE = "GEOCOUNT_ENCODER"
_REVISION = "4610ca143709d58a633b6397a74412c2c3842454"
_SIZE_BYTES = 88_240_510


class EncoderUnavailableError(InputError):
    """`cause` is a clause that says why."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return (
            f"The large model needs its encoder, but {self.cause}; connect once to huggingface.co, or set "
            f"{FOLDER_VARIABLE} to a folder with the {FILE_NAME} of {REPOSITORY}, or use the bundled model."
        )


def find_encoder(progress: Progress, patience_s: float | None = None) -> Path:
    """The checked weights. `patience_s` limits the wait for the hub's first answer, not the download."""
    if folder := os.environ.get(FOLDER_VARIABLE):
        return _checked(Path(folder).expanduser() / FILE_NAME)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # The hub's own look-up in its cache would cost every run a third of a second of imports.
    cached = Path(
        hub_settings.HF_HUB_CACHE, f"models--{REPOSITORY.replace('/', '--')}", "snapshots", _REVISION, FILE_NAME
    )
    if _is_sound(cached):
        return cached
    if hub_settings.HF_HUB_OFFLINE:
        raise EncoderUnavailableError("it has not been downloaded and HF_HUB_OFFLINE is set")
    logger.info("Downloading the large model's encoder (88 MB) from huggingface.co, once.")
    try:
        _reach_hub(patience_s)
        return _checked(_download(progress, again=cached.exists()))
    except Cancelled, EncoderUnavailableError:
        raise
    except Exception as error:  # the hub client, its HTTP library and the disk share no error class
        raise EncoderUnavailableError(f"it could not be downloaded ({reason(error)})") from error


def _is_sound(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == SHA256
    except OSError:
        return False


def _checked(path: Path) -> Path:
    if not _is_sound(path):
        raise EncoderUnavailableError(f"{path} {'does not match its checksum' if path.exists() else 'does not exist'}")
    return path


def _reach_hub(patience_s: float | None) -> None:
    """A name look-up or a silent firewall can hang past any timeout, so this asks on a thread that it may abandon."""
    answer: Future[object] = Future()

    def ask() -> None:
        try:
            url = huggingface_hub.hf_hub_url(REPOSITORY, FILE_NAME, revision=_REVISION)
            timeout_s = patience_s or hub_settings.HF_HUB_ETAG_TIMEOUT
            answer.set_result(huggingface_hub.get_hf_file_metadata(url, token=False, timeout=timeout_s))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, name="geocount-hub", daemon=True).start()
    answer.result(patience_s)


def _download(progress: Progress, *, again: bool) -> Path:
    with progress.stage("Downloading", _SIZE_BYTES) as stage:
        return Path(
            huggingface_hub.hf_hub_download(
                REPOSITORY, FILE_NAME, revision=_REVISION, token=False, force_download=again, tqdm_class=_bar_for(stage)
            )
        )


def _bar_for(stage: Stage) -> type:
    """The hub client reports only to a tqdm bar, so this one draws nothing and tells `stage`."""

    class Bar(tqdm):  # type: ignore[type-arg]
        def __init__(self, *_: object, **__: object) -> None:
            super().__init__(disable=True)

        def update(self, n: float | None = 1) -> None:
            stage.advance(n or 0)

    return Bar
