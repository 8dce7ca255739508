import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import STORED
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save

import geocount
from geocount.methods import get_method
from geocount.methods.peaks import convergence, find_peaks
from geocount.methods.truth import Truth
from geocount.model.file import SHIPPED, load_model, pack_model
from geocount.model.network import adapted, load_network
from geocount.points.matching import match

BUNDLED = SHIPPED["bundled"]
swift = get_method("swift")


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_file_is_small_and_half_precision(name):
    model = load_model(name)
    assert len(model.content) <= 8_000_000
    assert {values.dtype for values in model.weights().values() if values.ndim > 1} == {np.dtype("float16")}
    assert (model.card.format_version, model.card.bands) == (2, ("red", "green", "blue"))
    repacked = pack_model(model.card, model.weights())
    assert (repacked.card, save(repacked.weights())) == (model.card, save(model.weights()))


def test_a_version_1_file_opens_with_the_abilities_that_it_had(ortho, clean, tmp_path):
    trained = load_model(STORED).card
    assert (trained.measures_crowns, trained.lowest_threshold, trained.edge_px) == (False, None, 0)
    assert list(geocount.detect(ortho, model=STORED)) == ["id", "score", "geometry"]

    # As version 0.1's bundled model was: it measured crowns, and had no classes.
    weights = {name: values for name, values in load_model().weights().items() if not name.startswith("classifier")}
    card = {"method": "swift", "encoder": load_model().card.encoder, "bands": ["red", "green", "blue"], "scenes": []}
    card |= {"resolution_m": 0.25, "plain_reduction": 1.0, "spacing_px": 20, "threshold": 0.65, "best_size_px": 28}
    card |= {"scaling": {"mean": 114, "std": 58}, "provenance": {}, "format_version": 1}
    checksum = hashlib.sha256(b"".join(weights[name].tobytes() for name in sorted(weights))).hexdigest()
    (tmp_path / "model.safetensors").write_bytes(
        save(weights, {"geocount": json.dumps(card | {"weights_sha256": checksum})})
    )
    migrated = load_model(tmp_path)
    assert (migrated.card.measures_crowns, migrated.card.lowest_threshold, migrated.card.edge_px) == (True, 0.3, 1.5)
    assert load_network(migrated).sizer


def test_the_localizer_matches_its_worked_example():
    y, x = torch.meshgrid(64 - torch.arange(129.0), 64 - torch.arange(129.0), indexing="ij")
    u, v = (axis[None] / torch.hypot(x, y).clamp(min=1e-9) for axis in (x, y))
    assert convergence(u, v, (1,))[0, 64, 64:66].tolist() == pytest.approx([2, 1.2071], abs=1e-4)
    assert convergence(u, v, (32,))[0, 64, 64:66].tolist() == pytest.approx([2, 1.9664], abs=1e-4)


@given(st.integers(0, 1000))
def test_true_maps_give_back_their_points_with_no_cap(seed):
    lattice = np.mgrid[16:256:16, 16:256:16].reshape(2, -1).T
    points_px = lattice + np.random.default_rng(seed).uniform(-2, 2, lattice.shape)
    outputs = torch.from_numpy(swift.targets(Truth(points_px, np.ones((256, 256), bool), 16))[None, :3])
    outputs[:, 2] = outputs[:, 2].logit(1e-6)
    found = swift.points(outputs, 16, 0.3).xy.numpy()
    assert len(match(found, points_px, 0.4)) == len(found) == 225


def test_a_plateau_gives_one_peak():
    scores = torch.zeros(1, 12, 12)
    scores[0, 4:6, 4:6] = 0.8
    peaks = find_peaks(scores, 3, 0.5)
    assert (peaks.xy.tolist(), peaks.score.tolist()) == ([pytest.approx([5, 5], abs=0.02)], pytest.approx([0.8]))


def test_unlabelled_ground_teaches_nothing():
    labelled = np.zeros((64, 64), bool)
    labelled[:, :32] = True
    targets = torch.from_numpy(swift.targets(Truth(np.array([[10.0, 10.0]]), labelled, 32))[None])
    outputs = torch.zeros(1, 3, 32, 32, requires_grad=True)
    swift.loss(outputs, targets).backward()
    assert outputs.grad[0, 2, :, :16].all()
    assert not outputs.grad[..., 16:].any()


@pytest.mark.parametrize("encoder", ["tu-resnet18.a1_in1k", "tu-mobilenetv3_large_100.ra_in1k"])
def test_far_pixels_do_not_change_the_output(encoder):
    network, images = swift.network(encoder, 3, pretrained=False).eval(), torch.randn(2, 3, 64, 768)
    images[1, ..., :512] = images[0, ..., :512]
    images[1, ..., 512:] += 5
    with torch.no_grad():
        first, second = network(images)
    assert torch.equal(first[..., :96], second[..., :96])
    assert not torch.equal(first, second)


def test_a_new_band_starts_silent_and_known_ones_follow_their_names():
    model = load_model()
    network, images = load_network(model).eval(), torch.randn(1, 4, 64, 64)
    copy = adapted(network, model.card.bands, replace(model.card, bands=("nir", "blue", "green", "red"))).eval()
    with torch.no_grad():
        assert torch.allclose(copy(images), network(images[:, [3, 2, 1]]), atol=1e-3)


def with_card(**changes):
    model = load_model()
    header = json.loads(
        json.loads(model.content[8 : 8 + int.from_bytes(model.content[:8], "little")])["__metadata__"]["geocount"]
    )
    return save(model.weights(), {"geocount": json.dumps({**header, **changes})})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "damaged"),
        (lambda: BUNDLED.read_bytes()[:-100], "damaged"),
        (lambda: BUNDLED.read_bytes()[:-100] + b"\x7f" * 100, "checksum"),
        (lambda: (2**60).to_bytes(8, "little") + b"{}", "damaged"),
        (lambda: save({"a": np.zeros(2)}), "no model card"),
        (lambda: with_card(format_version=3), "newer geocount"),
        (lambda: with_card(spacing_px=1e9), "out of range"),
        (lambda: with_card(method="magic", best_size_px=None, measures_crowns=False, classes=[]), "choose from swift"),
        (lambda: with_card(encoder="tu-resnet50.a1_in1k"), "do not fit"),
        (lambda: with_card(encoder="tu-hf-hub:someone/model"), "not an encoder name"),
    ],
)
def test_a_bad_model_file_is_refused(content, cause, ortho, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(content())
    with pytest.raises(geocount.GeocountError, match=cause):
        geocount.detect(ortho, model=tmp_path)
