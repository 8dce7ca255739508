import shutil

import pytest

from geocount.training.data import sampler


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(sampler, "_BATCH_PX", 4 * 128**2)


@pytest.fixture
def site(ortho, tmp_path, monkeypatch):
    """The current folder holds one labelled raster."""
    for suffix in (".tif", ".gpkg"):
        shutil.copy(ortho.with_suffix(suffix), tmp_path / f"block & 'one'{suffix}")
    monkeypatch.chdir(tmp_path)
    return tmp_path
