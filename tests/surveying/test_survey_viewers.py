"""A survey as Chromium and QGIS show it."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely
from helpers import area, write_raster
from plantings import as_layer, places_of, plant

import geocount
from geocount.synthetic.files import ORIGIN

NAMES = ["</script><img src=x onerror=\"document.title='run'\">", "A & B {{ 7 * 7 }}"]
PROBE = """<script>
addEventListener("load", () => {
  const colours = () => {
    draw();
    const { data } = pen.getImageData(0, 0, canvas.width, canvas.height), seen = {};
    for (let i = 0; i < data.length; i += 4) seen[data.slice(i, i + 3)] = (seen[data.slice(i, i + 3)] ?? 0) + 1;
    return Object.fromEntries(Object.entries(seen).filter(([, count]) => count > 20));
  };
  const names = () => [...table.tBodies[0].rows].map((row) => row.cells[0].textContent);
  const seen = { title: document.title, names: names(), whole: colours(), scale: view.scale };
  byId("in").click();
  seen.zoomed = view.scale;
  document.querySelector("#legend input").click();
  seen.treeless = colours();
  table.tHead.rows[0].cells[1].click();
  seen.sorted = names();
  seen.fetched = performance.getEntriesByType("resource").length;
  document.body.replaceChildren(Object.assign(document.createElement("pre"), { textContent: JSON.stringify(seen) }));
});
</script>"""


@pytest.fixture(scope="module")
def surveyed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewed")
    raster = write_raster(folder / "ortho.tif", np.full((400, 480, 3), (90, 140, 80), np.uint8), pixel_m=0.25)
    x, y = ORIGIN
    blocks = area(shapely.box(x, y - 100, x + 80, y), shapely.box(x + 80, y - 100, x + 120, y)).assign(name=NAMES)
    trees = as_layer(plant("square", 70, size=14, lost=0.1).trees + 60 - 50j)
    return folder, geocount.survey(trees, folder / "out", raster=raster, blocks=blocks, title=NAMES[0])


def test_the_report_works_in_chromium(surveyed, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("Chromium is not installed")
    page = (surveyed[0] / "out/report.html").read_text("utf-8")
    assert not re.search(r"https?://", page)
    (tmp_path / "page.html").write_text(page.replace("</body>", PROBE + "</body>"), "utf-8")
    flags = ["headless", "no-sandbox", "disable-gpu", "disable-background-networking", "disable-component-update"]
    flags += ["no-first-run", f"user-data-dir={tmp_path / 'profile'}", "window-size=1000,900", "dump-dom"]
    command = [browser, *(f"--{flag}" for flag in flags), (tmp_path / "page.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    seen = json.loads(html.unescape(re.search(r"<pre>(.*)</pre>", dom)[1]))
    assert (seen["title"], seen["names"], seen["sorted"]) == (f"{NAMES[0]}: tree survey", NAMES, NAMES[::-1])
    assert (seen["zoomed"], seen["fetched"]) == (2 * seen["scale"], 0)
    assert {"255,230,0", "255,45,45"} <= set(seen["whole"])
    assert "255,230,0" not in seen["treeless"]
    commonest = max(seen["treeless"], key=seen["treeless"].get)
    assert [int(level) for level in commonest.split(",")] == pytest.approx([90, 140, 80], abs=3)


def test_qgis_draws_the_gaps_in_their_style(surveyed, qgis_python, tmp_path):
    folder, result = surveyed
    layer = f"{folder / 'out/survey.gpkg'}|layername=gaps"
    command = [
        qgis_python,
        Path(__file__).parents[1] / "qgis_render.py",
        folder / "ortho.tif",
        layer,
        tmp_path / "map.png",
    ]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["count"] == len(result.gaps) > 5
    red = (cv2.imread(str(tmp_path / "map.png")) == (45, 45, 255)).all(axis=2)
    for place in places_of(result.gaps).conj() / 0.25:
        assert red[int(place.imag) - 8 : int(place.imag) + 8, int(place.real) - 8 : int(place.real) + 8].any()
