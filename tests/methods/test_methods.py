"""The published methods. Worked examples count from pixel centres, so their points gain half a pixel here."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import cli, f1
from hypothesis import given, settings
from hypothesis import strategies as st

import geocount
from geocount.methods import get_method, whd
from geocount.methods.directions import centre_map, nearest
from geocount.methods.localizer import Hourglass, bundled_weights, centres_of, focal_errors, handcrafted
from geocount.methods.mixtures import beta_cut, kept_pixels, locations
from geocount.methods.truth import Truth
from geocount.model.file import load_model
from geocount.synthetic.fields import blot, rectangles, training_field, true_field
from geocount.synthetic.files import save_plantation
from geocount.synthetic.plantation import render
from geocount.training.data.passes import Passes, Sample, hard_set
from geocount.training.hyperparameters import DEFAULT_HYPERPARAMETERS, Hyperparameters
from geocount.training.localizer import localizer_f1, train_localizer
from geocount.training.output.run_folder import RunFolder

SMALL = "tu-mobilenetv3_small_050"


def truth(points, height, width, **others):
    return Truth(np.reshape(points, (-1, 2)) + 0.5, np.ones((height, width), bool), 16, **others)


def targets(method, labels, **options):
    return torch.from_numpy(get_method(method, options).targets(labels))[None]


def size(module):
    return sum(weights.numel() for weights in module.parameters())


def test_directions_point_at_the_nearest_label():
    s = 0.7071
    u, v = targets("cedirnet", truth([1, 1], 3, 3))[0, :2].numpy()
    assert u == pytest.approx(np.array([[s, 0, -s], [1, 0, -1], [s, 0, -s]]), abs=1e-4)
    assert (v == u.T).all()
    field = targets("cedirnet", truth([(3, 4), (7, 0)], 5, 8))[0, :2].numpy()
    assert pytest.approx(np.array([(0.6, 0.8), (1, 0), (-s, s)]), abs=1e-4) == field[:, [0, 0, 2], [0, 5, 5]].T
    assert not targets("cedirnet", truth([(40, 2)], 5, 8))[0, :2].any()


@given(st.integers(0, 1000), st.integers(1, 60))
def test_every_pixel_finds_its_nearest_label(seed, count):
    points_px, scale = np.random.default_rng(seed).uniform(-20, 170, (count, 2)), (1, 2.5)
    pixels = np.mgrid[:150, :90].T + 0.5
    distances = np.linalg.norm((pixels[:, :, None] - points_px) * scale, axis=3)
    assert np.allclose(nearest(points_px, (90, 150), scale).distance_px, distances.min(axis=2), atol=1e-3)


def test_objects_and_background_weigh_the_same():
    planes = targets("cedirnet", truth([(0, 0), (3, 3)], 5, 5), cutoff=3)
    assert planes[0, 2, [0, 3, 0], [0, 3, 4]].tolist() == pytest.approx([1 / 8, 1 / 18, 1 / 12])
    assert planes[0, 2].sum() == pytest.approx(2)
    assert get_method("cedirnet").loss(torch.zeros(1, 3, 5, 5), planes) == pytest.approx(2.1213, abs=1e-4)
    assert targets("cedirnet", truth([(0, 0)], 5, 5), cutoff=0)[0, 2].unique().tolist() == pytest.approx([1 / 25])


def test_the_background_ablations():
    boxed = np.arange(8) < np.full((8, 1), 4)
    only, none = (targets("cedirnet", truth([1, 1], 8, 8, boxed=boxed), background=b)[0] for b in ("box_only", "none"))
    assert (only[0, :, 2].all(), only[:2, :, 4:].any(), only[2, :, 4:].all()) == (True, False, True)
    assert (none[2, :, :4].all(), none[2, :, 4:].any()) == (True, False)


def test_parameter_counts_are_the_published_ones():
    with torch.device("meta"):
        network = get_method("cedirnet").network("resnet101", 3, pretrained=False)
    parts = (network.encoder, network.pyramid, network.head, network.localizer)
    assert [size(part) for part in parts] == [27_535_424, 2_099_968, 75_010, 201_265]


@pytest.mark.parametrize(
    ("variant", "down", "up"),
    [
        ("full", [64, 128, 256, *[512] * 6], [512, 512, 512, 512, 256, 128, 64, 64]),
        ("small", [64, 128, 256, 512], [128, 64, 64]),
    ],
)
def test_the_u_net_has_the_published_widths(variant, down, up):
    with torch.device("meta"):
        network = get_method("whd", {"variant": variant}).network("none", 3, pretrained=False)
    assert [[block[0].out_channels for block in side] for side in (network.down, network.up)] == [down, up]


def test_the_centre_map_and_the_handcrafted_peak():
    heights = centre_map(np.array([0.0, 1, 2, 3, 5, 9, 10]))
    assert heights == pytest.approx([1, 1, 0.7866, 0.5273, 0.1466, 0.0017, 0], abs=1e-4)
    field = torch.from_numpy(nearest(np.array([(64.5, 64.5)]), (129, 129)).directions)[None]
    peaks = centres_of(handcrafted(field), "handcrafted", 0)
    assert (peaks.xy.tolist(), peaks.score.tolist()) == ([[64.5, 64.5]], pytest.approx([1]))


def test_the_focal_loss():
    errors = focal_errors(torch.zeros(3), torch.tensor([1, 0.5, 0]), 2, 1 / 50)
    assert errors.tolist() == pytest.approx(np.log(2) / 4 * np.array([1, 1 / 16 / 50, 1 / 50]))


@pytest.mark.parametrize(
    ("chances", "labels", "alpha", "expected"),
    [
        ([0, 1, *[0] * 7], [0, 0], -1, 3.3508),
        ([0, 1, *[0] * 7], [0, 0], -9, 2.2764),
        ([0] * 9, [0, 0], -1, 2.8284),
        ([1, *[0] * 8], [0, 0], -1, 0),
        ([1, *[0] * 8], [0, 0], -50, 0),
        ([0.5] * 9, [(0, 0), (2, 2)], -1, 3.1914),
        ([0.5] * 9, [], -1, 1.4142),
    ],
)
def test_the_weighted_hausdorff_distance(chances, labels, alpha, expected):
    labels, method = truth(labels, 3, 3), get_method("whd", {"alpha": alpha})
    outputs = torch.stack([torch.tensor(chances).float().view(3, 3).logit(), torch.full((3, 3), len(labels.points_px))])
    assert method.loss(outputs[None], targets("whd", labels)) == pytest.approx(expected, abs=1e-4)
    doubled = targets("whd", labels._replace(scale=(2, 2)))
    outputs[1] += 3
    assert method.loss(outputs[None], doubled) == pytest.approx(2 * expected + 2.5, abs=2e-4)


def test_the_hausdorff_loss_holds_no_distances_for_the_way_back(monkeypatch):
    planes = targets("whd", truth(np.random.default_rng(0).uniform(0, 31, (200, 2)), 32, 32))

    def gradient():
        outputs, held = torch.linspace(-3, 3, 2048).view(1, 2, 32, 32).requires_grad_(), {}
        with torch.autograd.graph.saved_tensors_hooks(lambda t: held.setdefault(t.data_ptr(), t), lambda t: t):
            loss = get_method("whd").loss(outputs, planes)
        assert sum(values.numel() for values in held.values()) < 20 * 32**2
        return torch.autograd.grad(loss, outputs)[0]

    whole = gradient()
    monkeypatch.setattr(whd, "_PAIRS", 7 * 32**2)
    assert torch.allclose(gradient(), whole, atol=1e-6)


def test_the_beta_mixture_finds_the_upper_mean():
    rng = np.random.default_rng(0)
    assert beta_cut(np.r_[rng.beta(1, 30, 9000), rng.beta(16, 4, 1000)]) == pytest.approx(0.8, abs=0.02)
    for cut in ("beta", "otsu", 0.5):
        assert not kept_pixels(np.zeros((8, 8), "float32"), cut).any()
        assert (kept_pixels(np.eye(8, dtype="float32"), cut) == np.eye(8)).all()


@settings(max_examples=5)
@pytest.mark.parametrize("cut", ["beta", "otsu", 0.5])
@given(seed=st.integers(0, 1000))
def test_the_mixture_gives_back_the_points_of_a_true_map(cut, seed):
    points_px = np.mgrid[16:64:32, 16:64:32].reshape(2, -1).T + np.random.default_rng(seed).uniform(-4, 4, (4, 2))
    logits = 3 * (4 - torch.from_numpy(nearest(points_px, (64, 64)).distance_px))
    outputs, method = torch.stack([logits, torch.full_like(logits, 4.3)])[None], get_method("whd", {"cut": cut})
    assert f1(method.points(outputs, 16, 0.5).xy.numpy(), points_px, within=0.5) == 1
    outputs[:, 1] = 0.4
    assert method.points(outputs, 16, 0.5).xy.shape == (0, 2)


def test_a_faint_map_still_gives_the_counted_points():
    points_px = np.mgrid[16:64:32, 16:64:32].reshape(2, -1).T + 0.5
    chances = 0.01 + 0.4 * np.exp(-(nearest(points_px, (64, 64)).distance_px ** 2) / 18)
    assert f1(locations(chances, "beta", 4), points_px, within=0.5) == 1
    assert f1(locations(chances, 0.9, 4), points_px, within=0.5) == 1
    assert len(locations(np.zeros((8, 8)), "beta", 3)) == 3


@given(st.integers(0, 1000))
def test_centernet_gives_back_the_points_of_its_targets(seed):
    points_px = np.mgrid[3:192:16, 3:192:16].reshape(2, -1).T + np.random.default_rng(seed).uniform(-3, 3, (144, 2))
    planes, method = targets("centernet", truth(points_px - 0.5, 192, 192)), get_method("centernet")
    outputs = torch.cat([planes[:, :1].logit(1e-6), planes[:, 1:3]], dim=1)
    assert f1(method.points(outputs, 16, 0.5).xy.numpy(), points_px, within=1e-3) == 1
    off = outputs + torch.tensor([0, 0.5, 0])[:, None, None]
    assert method.loss(off, planes) - method.loss(outputs, planes) == pytest.approx(0.25, abs=1e-4)


@pytest.mark.parametrize(("method", "side"), [("cedirnet", 32), ("centernet", 8)])
def test_unlabelled_ground_teaches_nothing(method, side):
    labels = truth([(5, 5), (25, 25)], 32, 32)
    labels.labelled[:, 16:] = False
    outputs = torch.full((1, 3, side, side), 0.3, requires_grad=True)
    get_method(method).loss(outputs, targets(method, labels)).backward()
    assert outputs.grad[0, 0, :, : side // 2].all()
    assert not outputs.grad[..., side // 2 :].any()


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_synthetic_rectangles_are_apart_and_in_the_frame(seed):
    import shapely

    corners = rectangles(np.random.default_rng(seed))
    shapes = shapely.polygons(corners)
    assert 5 <= len(corners) <= 52
    assert 0 <= corners.min() < corners.max() <= 512
    assert shapely.union_all(shapes).area == pytest.approx(shapely.area(shapes).sum(), rel=1e-3)
    assert np.hypot(*(corners[:, 0] - corners[:, 2]).T).min() > 18.09


def test_the_bundled_localizers_survive_occlusion_that_the_handcrafted_one_does_not():
    rng = np.random.default_rng(5)
    clean = [true_field(rectangles(rng).mean(axis=1)) for _ in range(5)]
    blotted = [field._replace(directions=blot(rng, field.directions, 0.6)) for field in clean]
    assert (blotted[0].directions == 0).all(axis=0).mean() == pytest.approx(0.6, abs=0.001)
    best_by_hand = localizer_f1(handcrafted, "handcrafted", blotted, np.arange(2, 10) / 10, 15).max()
    for kind, least in (("l1", 0.95), ("focal", 0.9)):
        network = Hourglass().eval()
        network.read(bundled_weights(kind))
        assert localizer_f1(network, kind, clean, np.array([0.4]), 15) >= 0.99
        assert localizer_f1(network, kind, blotted, np.array([0.4]), 15) >= least > best_by_hand


def test_a_localizer_trains_and_resumes_and_its_file_can_be_used(tmp_path):
    def corner(rng):
        field = training_field(rng, extended=True)
        return field._make([field.directions[:, :96, :96], field.centres[:96, :96], field.points_px])

    def train(network, folder):
        hyperparameters = Hyperparameters(rate=3e-3, epochs=2, checks=2, batch=2, hard_share=0.5)
        return train_localizer(network, corner, 4, hyperparameters, (2, 1), torch.device("cpu"), folder)

    network, start = Hourglass(), Hourglass()
    start.load_state_dict(network.state_dict())
    first, last = train(network, tmp_path)
    assert last.loss < first.loss
    copy = Hourglass()
    copy.read(tmp_path / last.model_file)
    assert torch.equal(copy.out.weight, network.out.weight)

    resumed, folder = Hourglass(), tmp_path / "stopped"
    assert next(train(start, folder)) == first
    assert list(train(resumed, folder)) == [first, last]
    assert torch.equal(resumed.out.weight, network.out.weight)


def test_hard_samples_fill_their_share_and_repeat_their_augmentation():
    assert hard_set(np.r_[np.zeros(80), np.full(15, 6), np.full(5, 10)], 0.1).tolist() == list(range(80, 100))
    assert len(hard_set(np.ones(10), 0.1)) == 10
    sample = Sample(None, None, np.array([(5.0, 5), (90, 90)]), np.ones((99, 99), bool))
    assert sample.difficulty(0.5, np.array([(6.0, 6), (50, 5)])) == 0.5 * (1 + 1 + 2) ** 2

    passes, seen = Passes(12, 4, 0.5, seed=0), []
    for step in range(2 * passes.steps):
        seen.append([(index, rng.random()) for index, rng in passes.draws(step)])
        passes.record(step, [9 if index in (3, 7) else 1 for index, _ in seen[-1]])
    first, second = np.split(np.array(seen), 2)
    assert sorted(first[:, :2, 0].flat) == sorted(second[:, :2, 0].flat) == list(range(12))
    assert set(second[:, 2:, 0].flat) == {3, 7}
    assert set(second[:, 2:, 1].flat) < set(first[..., 1].flat)
    assert not set(second[:, :2, 1].flat) & set(first[..., 1].flat)


def test_the_published_schedules():
    assert Hyperparameters(decay="poly", epochs=200).rate_share(0.5049) == pytest.approx(0.5**0.9)
    assert [DEFAULT_HYPERPARAMETERS["centernet"].rate_share(done) for done in (0.64, 0.66, 0.86)] == pytest.approx(
        [1, 0.1, 0.01]
    )


@pytest.fixture(scope="module")
def plot(tmp_path_factory):
    path = tmp_path_factory.mktemp("plot") / "plot.tif"
    save_plantation(render(240, 144, spacing_px=16, seed=1), path, 0.5)
    return path


def train(plot, run, method, steps=2, **changes):
    options = {"area": "all", "resolution": "native", "init": "scratch", "encoder": None if method == "whd" else SMALL}
    changes = {"batch": 2, "crop": 64, "checks": 1, **changes}
    return geocount.train(plot, run, method=method, steps=steps, set=changes, **options)


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("geocount.training.output.results.write_report", lambda *_: None)


@pytest.mark.usefixtures("no_report")
def test_a_model_keeps_its_options_and_its_tile(plot, tmp_path):
    train(plot, tmp_path, "whd", tile=128, width=2, count=5, cut=0.01)
    assert geocount.info(tmp_path)["options"]["cut"] == 0.01
    assert len(geocount.detect(plot, model=tmp_path)) >= 5
    with pytest.raises(geocount.GeocountError, match="takes only 128"):
        geocount.detect(plot, model=tmp_path, tile=512)


@pytest.mark.usefixtures("no_report")
def test_the_localizer_is_frozen_unless_fine_tuned_and_a_mining_run_resumes_exactly(plot, tmp_path, monkeypatch):
    bundled = Hourglass()
    bundled.read(bundled_weights("l1"))

    def localizer_changed(run):
        stored = load_model(tmp_path / run).weights()
        names = ("out.bias", "up.3.1.running_mean")
        return [(stored[f"localizer.{name}"] != bundled.state_dict()[name].numpy()).any() for name in names]

    train(plot, tmp_path / "tuned", "cedirnet", fine_tune=True)
    train(plot, tmp_path / "unbroken", "cedirnet", steps=4, checks=2)
    assert (localizer_changed("tuned"), localizer_changed("unbroken")) == ([True, True], [False, False])

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "keep", interrupt)
        train(plot, tmp_path / "broken", "cedirnet", steps=4, checks=2)
    train(plot, tmp_path / "broken", "cedirnet", steps=4, checks=2)
    assert load_model(tmp_path / "broken").sha256 == load_model(tmp_path / "unbroken").sha256


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--method cedirnet --set cutof=3", "choose from augmentation, background, batch"),
        ("--method cedirnet --set localizer=best", "use l1 or focal or handcrafted"),
        ("--method cedirnet --set localizer=handcrafted --set fine_tune=true", "no weights to fine-tune"),
        ("--method cedirnet --init bundled", "pass --init imagenet"),
        (f"--method cedirnet --init scratch --encoder {SMALL} --set localizer_file=none", "holds no localizer"),
        (f"--method cedirnet --init scratch --encoder {SMALL} --set background=none", "needs boxes"),
        ("--method centernet --encoder tu-mobilenetv3_small_050.lamb_in1k", "try another --encoder (tu-resnet18"),
        ("--method whd --encoder resnet18", "U-Net of its own"),
        ("--set rate", "a key and a value"),
        ("--set rate=nan", "a number from"),
    ],
)
def test_a_mistake_lists_the_choices(arguments, cause, plot, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    result = cli("train", plot, "--area", "all", "-o", tmp_path / "run", *arguments.split(), "-q")
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
    assert cause in result.stderr


def test_the_example_draws(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["draw_directions.py"])
    runpy.run_path(Path(__file__).parents[2] / "examples/draw_directions.py", run_name="__main__")
    assert float(capsys.readouterr().out.split("F1 ")[1].split()[0]) > 0.9
    assert (tmp_path / "directions.png").read_bytes().startswith(b"\x89PNG")
