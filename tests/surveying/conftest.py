import numpy as np
import pytest
from plantings import SCENE, STAND, as_layer

from geocount.synthetic.plantation import render


@pytest.fixture
def trees(tmp_path):
    as_layer(STAND.trees, id=np.arange(len(STAND.trees)) + 101).to_file(tmp_path / "trees.gpkg")
    return tmp_path / "trees.gpkg"


@pytest.fixture(scope="module")
def orchard():
    return render(512, 512, **SCENE)
