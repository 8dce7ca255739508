"""Graphs for OpenVINO: exported once for all models with the same layers, and compiled once for each model."""

import io
import logging
import os
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load

from geocount.arrays import Array
from geocount.errors import OutputError
from geocount.files import cache_folder, digest, write_bytes
from geocount.model import foundation
from geocount.model.card import Card
from geocount.model.file import Model
lazy from geocount.engines.export import export_encoder, export_network, export_points

logger = logging.getLogger(__name__)

# The graphs of the shipped models, which also serve those taught from them. examples/export_graphs.py writes them.
SHIPPED_GRAPHS = Path(__file__).with_name("shipped")
# Inputs that share one scale when the encoder multiplies in 8 bits. Wider groups are faster and coarser.
_QUANTIZATION_GROUP = 128
# Enough for both shipped models and one more, so that a script which detects again and again loads them once.
_KEPT_IN_MEMORY = 6

type _Files = dict[str, bytes]

_recent: dict[Path, Any] = {}


def compiled_network(model: Model, cores: int) -> Any:
    return _compiled(model.sha256, lambda: _filled(network_graph(model.card), model.weights(), model), cores)


def compiled_points(card: Card, cores: int) -> Any:
    # The network may run in 16 bits, but positions need 32.
    return _compiled(_points_name(card), lambda: points_graph(card), cores, INFERENCE_PRECISION_HINT="f32")


def compiled_encoder(model: Model, cores: int) -> Any:
    def graph() -> Any:
        return _filled(encoder_graph(), load(model.encoder_weights()), model, in_8_bits=True)

    return _compiled(foundation.SHA256, graph, cores, DYNAMIC_QUANTIZATION_GROUP_SIZE=_QUANTIZATION_GROUP)


def network_graph(card: Card) -> Any:
    layers = (card.method, card.encoder, card.method_options, card.measures_crowns, len(card.classes), card.foundation)
    name = f"network-{digest(layers, len(card.bands), card.scaling['mean'], card.scaling['std'])}"
    return _exported(name, lambda: export_network(card))


def points_graph(card: Card) -> Any:
    return _exported(_points_name(card), lambda: export_points(card))


def encoder_graph() -> Any:
    return _exported("encoder", lambda: export_encoder())


def _points_name(card: Card) -> str:
    rules = (card.method, card.method_options, float(card.spacing_px), card.measures_crowns, len(card.classes))
    return f"points-{digest(rules)}"


@cache
def _openvino() -> Any:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # or the import alone would be reported to its maker
    return import_module("openvino")


@cache
def _core() -> Any:
    return _openvino().Core()


@cache
def _version() -> str:
    """What is in the cache holds our code, and suits one release of OpenVINO."""
    package = Path(__file__).parents[1]
    code = sorted([*package.glob("methods/*.py"), *package.glob("engines/*.py"), package / "model/network.py"])
    return digest(_openvino().__version__, *(path.read_bytes() for path in code))


def _exported(name: str, export: Callable[[], Any]) -> Any:
    def exported() -> _Files:
        logger.info("Exporting the model's %s, which takes a few seconds, once.", name.partition("-")[0])
        with tempfile.TemporaryDirectory() as folder:
            _openvino().save_model(export(), Path(folder, "graph.xml"), compress_to_fp16=False)
            return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}

    files = _read(SHIPPED_GRAPHS / f"{name}.zip")
    files = files or _kept(cache_folder() / _version() / f"{name}.zip", exported, zipfile.ZIP_DEFLATED)
    return _core().read_model(files["graph.xml"], files["graph.bin"])


def _compiled(key: str, graph: Callable[[], Any], cores: int, **options: object) -> Any:
    """`key` stands for the graph and its weights."""
    # Whole tiles per core scale best. Pinned threads would queue behind the decoders.
    options |= {"NUM_STREAMS": cores, "INFERENCE_NUM_THREADS": cores, "ENABLE_CPU_PINNING": False}
    # A cluster's unlike machines may share one home folder.
    processor = [_core().get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    path = cache_folder() / _version() / f"compiled-{digest(key, options, processor)}.zip"

    def compiled() -> _Files:
        return {"compiled": _core().compile_model(graph(), "CPU", options).export_model().getvalue()}

    # The first run, too, takes the saved form, so that it gives the scores of the later ones.
    _recent[path] = _recent.pop(path, None) or _core().import_model(_kept(path, compiled)["compiled"], "CPU", options)
    if len(_recent) > _KEPT_IN_MEMORY:
        del _recent[next(iter(_recent))]
    return _recent[path]


def _kept(path: Path, make: Callable[[], _Files], compression: int = zipfile.ZIP_STORED) -> _Files:
    """The files in this archive, which are made afresh if it is missing or damaged."""
    if files := _read(path):
        return files
    files, content = make(), io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)  # with no date, so that it is repeatable
    with suppress(OSError, OutputError):  # a cache that cannot be written costs only time
        path.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(path, content.getvalue())
    return files


def _read(path: Path) -> _Files | None:
    with suppress(OSError, zipfile.BadZipFile, zlib.error), zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
    return None


def _filled(graph: Any, weights: Mapping[str, Array], model: Model, *, in_8_bits: bool = False) -> Any:
    """With its matrices `in_8_bits`, OpenVINO also multiplies in 8 bits, which is twice as fast."""
    operations, inputs = _openvino().opset16, []
    for parameter in graph.get_parameters():
        name = parameter.get_friendly_name()
        if name in ("pixels", "tokens"):
            inputs.append(parameter)
            continue
        if name not in weights or weights[name].shape != tuple(parameter.shape):
            raise model.misfit()
        values = weights[name].astype(np.float32, copy=False)
        for place in parameter.output(0).get_target_inputs():
            node = place.get_node()
            if in_8_bits and node.get_type_name() == "MatMul":
                steps = np.abs(values).max(axis=-1 if node.get_attributes()["transpose_b"] else -2, keepdims=True) / 127
                levels = operations.constant(np.rint(values / steps).astype(np.int8))
                source = operations.multiply(operations.convert(levels, "f32"), steps)
            else:
                source = operations.constant(values)
            place.replace_source_output(source.output(0))
    return _openvino().Model(graph.get_results(), inputs)
