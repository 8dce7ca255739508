"""The PDF, the workbook, the KMZ and the QGIS project, read back by other programs."""

import json
import re
import shutil
import subprocess
import zipfile
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import cv2
import geopandas
import numpy as np
import openpyxl
import pypdf
import pytest
import rasterio
from affine import Affine
from deliverables import COVER, FLOWN, FORMULA, MARKUP, scenes, survey_estate, true_places
from helpers import area, cli, listing, write_raster, xy
from plantings import PIXEL_M, STAND, as_layer, box, halves, natural, on_map, plant
from rasterio.vrt import WarpedVRT

import geocount
from geocount.surveying.output.pdf import lettering
from geocount.synthetic.files import CRS, ORIGIN

GAP_NAME = r"R\d+-\d+|Gap \d+"
POINTS_PER_M = 72 / 0.0254


@pytest.fixture(scope="module")
def estate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private-folder")
    return folder / "out", survey_estate(folder)


def by_name(gaps):
    gaps = gaps.fillna({"row": 0})
    return gaps.set_axis([f"R{gap.row}-{gap.position}" if gap.row else f"Gap {gap.id}" for gap in gaps.itertuples()])


def gap_names(gaps):
    return sorted(by_name(gaps).index)


def pages(folder):
    return [page.extract_text() for page in pypdf.PdfReader(folder / "report.pdf").pages]


def rows_of(sheet):
    headings, *rows = sheet.values
    return [dict(zip(headings, row, strict=True)) for row in rows]


def test_the_pdf_has_a_summary_and_a_sheet_for_each_block_with_gaps(estate):
    folder, result = estate
    summary, *sheets, table = pages(folder)
    for text in (*COVER.values(), f"Trees counted\n{len(result.trees)}", f"Gaps to replant\n{len(result.gaps)}"):
        assert text in summary
    assert (90, 40) in [picture.image.size for picture in pypdf.PdfReader(folder / "report.pdf").pages[0].images]
    with_gaps = result.blocks["block"][result.blocks["gaps"] > 0]
    assert len(sheets) == len(with_gaps) >= 3
    for name, sheet in zip(with_gaps, sheets, strict=True):
        assert sheet.startswith(f"Block {name[:15]}")
        assert sorted(re.findall(f"☐ ({GAP_NAME})", sheet)) == gap_names(result.gaps[result.gaps["block"] == name])
        assert re.search(r"\d+ m\s+N\b", sheet)
    assert FORMULA in table


def test_a_large_block_is_split_into_sheets_at_their_stated_scale(tmp_path):
    trees = as_layer(plant("square", 3, size=60).trees)
    result = geocount.survey(trees, tmp_path, blocks=area(box(-300, -300, 300, 300)).assign(block="Big"))
    sheets = [page for page in pypdf.PdfReader(tmp_path / "report.pdf").pages if "☐" in page.extract_text()]
    listed = [re.findall(f"☐ ({GAP_NAME})", page.extract_text()) for page in sheets]
    assert len(sheets) == 6  # 460 m by 380 m, in parts of up to 210 m
    assert sorted(name for names in listed for name in names) == gap_names(result.gaps)

    scale = int(re.search(r"1:([\d,]+) on A4", sheets[0].extract_text())[1].replace(",", ""))
    assert 7000 / scale >= 5  # trees are 5 mm apart, or more
    red = re.search(r"1.000 0.176 0.176 RG \S+ w 2 J 1 j (.*?) S", sheets[0].get_contents().get_data().decode("latin1"))
    on_paper = np.array([complex(float(x), float(y)) for x, y in re.findall(r"(\S+) (\S+) m", red[1])])
    on_ground = true_places(by_name(result.gaps).loc[listed[0]])
    assert (on_paper - on_paper[0]) * scale / POINTS_PER_M == pytest.approx(on_ground - on_ground[0], abs=0.5)


def test_a_list_of_gaps_too_long_for_its_sheet_runs_on(tmp_path):
    result = geocount.survey(
        as_layer(plant("square", 4, size=28, lost=0.18).trees), tmp_path, blocks=area(box(-200, -200, 200, 200))
    )
    text = "\n".join(pages(tmp_path))
    assert "continued" in text
    assert sorted(re.findall(f"☐ ({GAP_NAME})", text)) == gap_names(result.gaps)


def test_names_in_any_script_are_drawn_or_boxed(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(lettering, "_installed_fonts", list)
    lettering._font_with.cache_clear()
    names = ["แปลง 一号 🌴", "مزرعة\x00\n\ufffe" + "x" * 300]
    geocount.survey(as_layer(STAND.trees), tmp_path, blocks=halves(block=names), title="สวน\udcff", client="\x07")
    lettering._font_with.cache_clear()
    lettering.outline.cache_clear()
    assert re.search("No font on this computer has .*ง.*一", caplog.text)
    assert "م" not in caplog.text
    pdf = pypdf.PdfReader(tmp_path / "report.pdf")
    assert pdf.outline[1].title == f"Block {names[0]}"
    forms = [form.get_object().get_data() for form in pdf.pages[1]["/Resources"]["/XObject"].values()]
    assert sum(b" c " in form for form in forms) == 2  # the curves of the heading and of the footer
    assert openpyxl.load_workbook(tmp_path / "survey.xlsx")["Blocks"]["A2"].value == names[0]
    for archive, member in (("gaps.kmz", "doc.kml"), ("survey.qgz", "survey.qgs")):
        assert "สวน\ufffd" in "".join(
            ElementTree.fromstring(zipfile.Path(tmp_path / archive, member).read_bytes()).itertext()
        )


def test_right_to_left_names_are_joined_and_reversed():
    joined, apart = (lettering.outline(text, lettering.REGULAR) for text in ("سسس", "س\u200cس\u200cس"))
    assert not lettering.is_simple("سسس", lettering.REGULAR)
    assert joined.width < 0.9 * apart.width


def test_the_workbook_holds_real_numbers_and_keeps_text_as_text(estate):
    folder, result = estate
    book = openpyxl.load_workbook(folder / "survey.xlsx")
    assert {sheet.title: sheet.freeze_panes for sheet in book} == {"Summary": "A2", "Blocks": "B2", "Gaps": "B2"}
    assert not any(cell.data_type == "f" or cell.hyperlink for sheet in book for row in sheet for cell in row)
    summary = {row["Item"]: (row["Value"], row["Unit"]) for row in rows_of(book["Summary"])}
    assert summary["Trees counted"] == (result.summary["count"], None)
    assert summary["Area"] == (result.summary["hectares"], "ha")
    assert (summary["Client"][0], summary["Flown"][0].date()) == (COVER["client"], FLOWN)
    blocks = rows_of(book["Blocks"])
    for heading, column in {"Block": "block", "Trees": "count", "Area, ha": "area_ha", "Gaps": "gaps"}.items():
        assert [row[heading] for row in blocks] == result.blocks[column].tolist()
    assert (blocks[0]["owner"], blocks[0]["planted"].date()) == ("<r>&</r>", FLOWN)
    gaps = rows_of(book["Gaps"])
    assert [(row["Longitude, degrees"], row["Latitude, degrees"]) for row in gaps] == pytest.approx(
        xy(result.gaps.to_crs(4326)), abs=1e-7
    )
    assert sorted(row["Gap"] for row in gaps) == gap_names(result.gaps)


def test_ground_with_no_pattern_is_not_assessed_in_every_deliverable(tmp_path):
    geocount.survey(as_layer(natural(1, 400)), tmp_path, blocks=area(box(0, 0, 160, 160)))
    book = openpyxl.load_workbook(tmp_path / "survey.xlsx")
    (block,) = rows_of(book["Blocks"])
    assert (block["Gaps"], block["Stocking, %"]) == ("not assessed", "not assessed")
    verdict = next(row["Value"] for row in rows_of(book["Summary"]) if row["Item"] == "Verdict")
    assert "Gaps are not assessed on 2.56 ha" in verdict
    assert verdict in " ".join(pages(tmp_path)[0].split())
    assert "Gaps to replant\nnot assessed" in pages(tmp_path)[0]
    assert "Gaps to replant</span><strong>not assessed" in (tmp_path / "report.html").read_text("utf-8")


def test_the_kmz_has_every_gap_and_its_own_icons(estate):
    folder, result = estate
    with zipfile.ZipFile(folder / "gaps.kmz") as archive:
        kml, members = ElementTree.fromstring(archive.read("doc.kml")), archive.namelist()
    assert {href.text for href in kml.findall(".//{*}href")} == set(members[1:])
    placed = {
        mark.findtext("{*}name"): tuple(map(float, mark.findtext(".//{*}coordinates").split(",")))
        for mark in kml.findall(".//{*}Placemark")
    }
    gpx = geopandas.read_file(folder / "gaps.gpx", layer="waypoints")
    assert sorted(placed) == gap_names(result.gaps)
    assert [placed[name] for name in gpx["name"]] == pytest.approx(xy(result.gaps.to_crs(4326)), abs=1e-7)
    assert kml.findtext(".//{*}Folder/{*}name") == f"Block {MARKUP}"
    assert "<" not in kml.findtext(".//{*}description")  # which viewers take for HTML


def test_no_deliverable_names_a_folder(estate):
    folder = estate[0]
    texts = [*pages(folder), (folder / "report.html").read_text("utf-8")]
    for name in ("survey.xlsx", "survey.qgz", "gaps.kmz"):
        with zipfile.ZipFile(folder / name) as archive:
            texts += [archive.read(member).decode("latin1") for member in archive.namelist()]
    assert sum("ortho.tif" in text for text in texts) == 3
    assert not any("private-folder" in text for text in texts)


def likeness(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


@pytest.mark.parametrize("turn_deg", [0, 30])
def test_the_copy_of_the_imagery_lies_where_each_raster_does(orchard, tmp_path, turn_deg):
    """Two parcels, 40 km apart."""
    trees, rasters = [], []
    for name, east_m in (("a", 0), ("b", 40_000)):
        transform = (
            Affine.translation(ORIGIN[0] + east_m, ORIGIN[1])
            @ Affine.rotation(turn_deg)
            @ Affine.scale(PIXEL_M, -PIXEL_M)
        )
        rasters.append(write_raster(tmp_path / f"{name}.tif", orchard.pixels, transform=transform))
        trees.append(on_map(orchard) * np.exp(1j * np.radians(turn_deg)) + east_m)
    geocount.survey(as_layer(np.concatenate(trees)), tmp_path / "out", raster=rasters)
    assert (tmp_path / "out/imagery.gpkg").stat().st_size < 1_000_000
    for raster in rasters:
        with rasterio.open(raster) as source, rasterio.open(tmp_path / "out/imagery.gpkg") as copy:
            grid = {"crs": CRS, "transform": source.transform, "width": 512, "height": 512}
            with closing(WarpedVRT(copy, resampling=rasterio.enums.Resampling.cubic, **grid)) as warped:
                seen, original = (file.read(2)[4:-4, 4:-4] for file in (warped, source))
        shifted = [likeness(np.roll(seen, step, axis), original) for step in (-1, 1) for axis in (0, 1)]
        assert likeness(seen, original) > max(0.95, *shifted)


def test_the_project_opens_elsewhere_in_qgis_and_its_ticks_are_kept(estate, qgis_python, tmp_path):
    folder, result = Path(shutil.copytree(estate[0], tmp_path / "phone")), estate[1]
    script = Path(__file__).parents[1] / "qgis_project.py"
    done = subprocess.run(
        [qgis_python, script, folder / "survey.qgz", tmp_path / "map.png"], capture_output=True, check=True
    )
    seen = json.loads(done.stdout)
    assert (seen["title"], seen["crs"]) == (COVER["title"], CRS)
    assert seen["valid"] == dict.fromkeys(("gaps", "changes", "audit", "trees", "rows", "blocks", "imagery"), True)
    assert len(set(seen["labels"]) & set(gap_names(result.gaps))) > 0.8 * len(result.gaps)
    assert seen["forms"]["gaps"][:2] == ["Replanted", "Note"]
    gaps, plots = (geopandas.read_file(folder / "survey.gpkg", layer=layer) for layer in ("gaps", "audit"))
    assert gaps["replanted"].tolist() == gaps["replanted_on"].notna().tolist() == [True] + [False] * (len(gaps) - 1)
    assert plots["checked"].tolist() == [True] + [False] * (len(plots) - 1)

    picture = cv2.imread(str(tmp_path / "map.png"), cv2.IMREAD_COLOR_RGB)
    left, bottom, right, top = seen["view"]
    view = Affine((right - left) / 900, 0, left, 0, (bottom - top) / 900, top)
    columns, rows = np.array(~view @ tuple(xy(result.gaps).T), int)
    assert picture[rows, columns].tolist()[0] == [25, 224, 90]
    assert [255, 45, 45] in picture[rows, columns].tolist()
    to_picture = ~view @ Affine(PIXEL_M, 0, ORIGIN[0], 0, -PIXEL_M, ORIGIN[1])
    expected = cv2.warpAffine(scenes()[1].pixels, np.reshape(to_picture, (3, 3))[:2], (900, 900))
    assert likeness(picture[250:650, 250:650, 2], expected[250:650, 250:650, 2]) > 0.6  # marks cover some of it

    with zipfile.ZipFile(folder / "survey.qgz", "a") as project:
        project.writestr("layout", "the user's own")
    geocount.survey(as_layer(STAND.trees), folder, overwrite=True)
    assert [name for name in listing(folder) if "backup" in name] == ["survey.backup-1.gpkg", "survey.backup-1.qgz"]
    assert geopandas.read_file(folder / "survey.backup-1.gpkg", layer="gaps")["replanted"][0]
    assert "imagery.gpkg" not in listing(folder)


@pytest.mark.parametrize("name", ["report.pdf", "survey.xlsx", "survey.qgz", "gaps.kmz"])
def test_an_edited_deliverable_is_kept(estate, tmp_path, name):
    (tmp_path / name).write_bytes(edited := (estate[0] / name).read_bytes() + b" ")
    geocount.survey(as_layer(STAND.trees[:60]), tmp_path, overwrite=True)
    assert (tmp_path / name.replace(".", ".backup-1.")).read_bytes() == edited


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--flight-date", "05/06/2026", "give year, month and day"),
        ("--logo", __file__, "give a PNG or JPEG"),
        ("--logo", "missing.png", "missing.png cannot be used"),
    ],
)
def test_a_bad_cover_is_refused_before_any_work(trees, tmp_path, option, value, message):
    done = cli("survey", trees, "-o", tmp_path / "out", option, value)
    assert (done.exit_code, message in done.stderr, listing(tmp_path)) == (1, True, ["trees.gpkg"])
