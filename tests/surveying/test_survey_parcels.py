"""Many parcels, classes, and each block's verdict."""

import geopandas
import numpy as np
import pandas
import pytest
from affine import Affine
from helpers import PIXEL_M, cli, write_raster
from plantings import STAND, as_layer, box, halves, hits, places_of

import geocount
from geocount.synthetic.files import CRS, ORIGIN
from geocount.vector.writing import StyledLayer, write_layer


def test_a_folder_of_counts_has_a_block_for_each_raster(scene, tmp_path):
    (tmp_path / "flights").mkdir()
    for name, east_m, width_px in (("north", 0, 900), ("south", 3000, 600), ("within", 0, 400)):
        transform = Affine(PIXEL_M, 0, ORIGIN[0] + east_m, 0, -PIXEL_M, ORIGIN[1])
        write_raster(tmp_path / f"flights/{name}.tif", scene.pixels[:, :width_px], transform=transform)
    (tmp_path / "flights/broken.tif").write_bytes(b"not a raster")
    cli("detect", tmp_path / "flights", "-o", f"{tmp_path}/counts/")
    (tmp_path / "flights/broken.tif").unlink()
    north, south, within = (
        len(geopandas.read_file(tmp_path / f"counts/{name}.gpkg", layer=name)) for name in ("north", "south", "within")
    )

    result = geocount.survey(tmp_path / "counts", tmp_path / "out", raster=tmp_path / "flights")
    table = pandas.read_csv(tmp_path / "out/blocks.csv").set_index("block")
    assert table["count"].to_dict() == {"north": pytest.approx(north - within, abs=3), "south": south, "within": within}
    assert table["imaged_ha"].tolist() == pytest.approx([0.6, 0.72, 0.48], rel=0.01)
    assert set(table["verdict"]) == {"reliable"}
    assert (result.summary["failed"], result.summary["reliable"]) == (["broken"], False)
    assert result.trees["id"].is_unique
    assert "input_id" not in result.trees
    assert result.trees["vigour"].notna().all()


def test_the_doubtful_layer_decides_each_blocks_verdict(clean, tmp_path):
    record = {**clean.attrs["record"], "doubtful_places": 1, "doubtful": []}
    doubtful = geopandas.GeoDataFrame({"reason": ["Many points are faint."]}, geometry=[box(0, -40, 58, 0)], crs=CRS)
    write_layer(clean, tmp_path / "trees.gpkg", record=record, extra={"doubtful": StyledLayer(doubtful, "Polygon", "")})
    blocks = geopandas.GeoDataFrame(geometry=[box(0, -96, 56, 0), box(56, -96, 112, 0)], crs=CRS)
    for points, out in ((tmp_path / "trees.gpkg", tmp_path / "out"), (tmp_path / "out/survey.gpkg", None)):
        result = geocount.survey(points, out, blocks=blocks)
        assert result.blocks["verdict"].tolist() == ["doubtful", "reliable"]
        assert (result.blocks["verdict_reason"][0], result.summary["doubtful_blocks"]) == ("many points are faint", 1)
    assert set(geocount.survey(as_layer(STAND.trees)).blocks["verdict"]) == {"unknown"}


def test_one_class_is_surveyed_and_the_others_stand_in_the_way():
    inner = STAND.gaps[np.abs(STAND.gaps) < 80]
    shade_trees, empty = inner[::2] + 1, inner[1::2]
    classes = ["palm"] * len(STAND.trees) + ["Mango"] * len(shade_trees)
    points = as_layer(np.r_[STAND.trees, shade_trees], **{"class": classes})
    everything = geocount.survey(points, blocks=halves())
    assert everything.summary["classes"] == {"palm": len(STAND.trees), "Mango": len(shade_trees)}
    assert everything.blocks["count_Mango"].tolist() == [(shade_trees.real < 0).sum(), (shade_trees.real > 0).sum()]

    palms = geocount.survey(points, class_="Palm", previous=points)
    assert (palms.summary["count"], palms.summary["change"]["lost"]) == (len(STAND.trees), 0)
    assert [hits(places_of(palms.gaps), places, 3) for places in (empty, shade_trees)] == [len(empty), 0]
    with pytest.raises(geocount.GeocountError, match=r"no tree of class 'oak'.*palm, Mango"):
        geocount.survey(points, class_="oak")


def test_a_class_is_counted_on_all_the_ground_that_was_searched(clean):
    points = clean.assign(**{"class": np.where(clean.geometry.x < ORIGIN[0] + 50, "palm", "other")})
    assert geocount.survey(points, class_="palm").summary["hectares"] == geocount.survey(clean).summary["hectares"]
