"""The one set of words in which the page, the PDF and the workbook give a survey's numbers."""

from typing import Literal, NamedTuple

import pandas

from geocount.raster.grid import crs_name
from geocount.surveying.output.content import Content
from geocount.surveying.output.summary import Summary
from geocount.surveying.output.text import one_line

NOT_ASSESSED = "not assessed"
LOOK_FIRST_MEANS = "the imagery does not show clearly that the site is empty and plantable"
_MOST_RASTERS_NAMED = 8


def number(value: float | None, decimals: int = 0) -> str:
    return "" if value is None else f"{value:,.{decimals}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Trust(NamedTuple):
    """How far to trust the count, and why."""

    level: Literal["sound", "unknown", "doubtful"]
    verdict: str
    reasons: str


def trust(content: Content) -> Trust:
    summary = content.summary
    reasons = _other_reasons(content)
    if summary["reliable"] is False:
        why = f"{one_line(summary['reason'])} That also affects the gaps and changes."
        return Trust("doubtful", "Check this count before you rely on it.", f"{why} {reasons}")
    if summary["reliable"]:
        why = "The detector's own checks of the imagery gave no cause to doubt the total."
        return Trust("sound", "This count looks reliable.", f"{why} {reasons}")
    if summary["audit"]["estimate"] is not None:
        return Trust("sound", "This count has been audited.", reasons)
    why = "There were too few trees to judge by." if content.record.get("model") else "The points came with no verdict."
    return Trust("unknown", "The accuracy of this count is unknown.", f"{why} {reasons}")


def _other_reasons(content: Content) -> str:
    summary = content.summary
    audit, change = summary["audit"], summary["change"]
    sentences = []
    if summary["doubtful_blocks"]:
        causes = content.tables.blocks["verdict_reason"].value_counts().index
        why = f", {'mostly ' if len(causes) > 1 else ''}because {causes[0]}" if len(causes) else ""
        sentences.append(f"The table marks {counted(summary['doubtful_blocks'], 'block')} as doubtful{why}.")
    if audit["estimate"] is None:
        sentences.append("No audit has been done, so there is no error bar.")
    else:
        sentences.append(
            f"An audit of {counted(audit['plots_checked'], 'random plot')} puts the true number between "
            f"{number(audit['low'])} and {number(audit['high'])}, with 95% confidence."
        )
    if summary["not_assessed_ha"]:
        sentences.append(
            f"Gaps are {NOT_ASSESSED} on {number(summary['not_assessed_ha'], 2)} ha, which shows no planting pattern."
        )
    if change and change["ambiguous"]:
        sentences.append("The shift between the two surveys is ambiguous, so ids and changes may be a row out.")
    return " ".join(sentences)


class Figure(NamedTuple):
    """A headline number. A `value` of None was not assessed."""

    name: str
    value: float | None
    unit: str = ""
    decimals: int = 0
    note: str = ""

    @property
    def text(self) -> str:
        if self.value is None:
            return NOT_ASSESSED
        return number(self.value, self.decimals) + {"": "", "%": "%"}.get(self.unit, f" {self.unit}")


def figures(content: Content) -> list[Figure]:
    summary = content.summary
    audit, crowns = summary["audit"], summary["crowns"]
    shown = [_count(summary)]
    if audit["estimate"] is not None:
        interval = f"95% interval {number(audit['low'])} to {number(audit['high'])}"
        shown.append(Figure("Trees after the audit", audit["estimate"], note=interval))
    shown += [Figure(f"Class: {one_line(name)}", count) for name, count in summary["classes"].items()]
    ground = {"imagery": "of imaged ground", "blocks": "of blocks", "outline": "within the trees' outline"}
    shown.append(Figure("Area", summary["hectares"], "ha", 2, ground[summary["hectares_of"]]))
    if summary["trees_per_hectare"] is not None:
        shown.append(Figure("Density", summary["trees_per_hectare"], "per ha", 1))
    shown += _planting(summary)
    if crowns and crowns["median_m"]:
        shown.append(Figure("Median crown", crowns["median_m"], "m", 1))
        shown.append(Figure("Weak trees", crowns["weak"], note="far below their neighbours"))
    if summary["height_m"] is not None:
        shown.append(Figure("Median height", summary["height_m"], "m", 1))
    if change := summary["change"]:
        inputs = content.record["survey"]["inputs"]
        lost_note = _confirmed(change["lost_confirmed"] if inputs["raster"] else None)
        new_note = _confirmed(change["new_confirmed"] if inputs["previous_raster"] else None)
        shown.append(Figure("Trees lost", change["lost"], note=lost_note if change["lost"] else ""))
        shown.append(Figure("New trees", change["new"], note=new_note if change["new"] else ""))
    return shown


def _count(summary: Summary) -> Figure:
    notes = [f"of the class {one_line(summary['class'])}"] if summary["class"] else []
    if summary["outside_blocks"]:
        notes.append(f"{number(summary['outside_blocks'])} outside the blocks")
    name = "Trees counted so far" if summary["failed"] else "Trees counted"
    return Figure(name, summary["count"], note="; ".join(notes))


def _planting(summary: Summary) -> list[Figure]:
    pattern = summary["pattern"] or ""
    if summary["row_spacing_m"] is not None:
        pattern += f", {number(summary['spacing_m'], 1)} m by {number(summary['row_spacing_m'], 1)} m"
    confirmed = _confirmed(summary["gaps_confirmed"]) if summary["gaps"] else ""
    shown = [
        Figure("Stocking", summary["stocking_pct"], "%", 1, pattern),
        Figure("Gaps to replant", summary["gaps"], note=confirmed),
    ]
    if summary["not_assessed_ha"]:
        shown.append(Figure("Not assessed for gaps", summary["not_assessed_ha"], "ha", 2, "no planting pattern"))
    return shown


def _confirmed(count: int | None) -> str:
    return "with no imagery to confirm them" if count is None else f"{number(count)} confirmed by the imagery"


class Column(NamedTuple):
    """A column of the block table. `decimals` is None for text. The reports leave out one that is a `detail`."""

    name: str
    heading: str
    decimals: int | None = None
    detail: bool = False
    # What an empty cell means.
    blank: str = ""

    def cells(self, content: Content) -> list[str]:
        values = content.tables.blocks[self.name]
        show = one_line if self.decimals is None else lambda value: number(value, self.decimals or 0)
        return [self.blank if pandas.isna(value) else show(value) for value in values]


def block_columns(content: Content) -> list[Column]:
    """Those that have something to say."""
    columns = [
        Column("block", "Block"),
        Column("count", "Trees", 0),
        *(Column(f"count_{name}", f"Class: {one_line(name)}", 0) for name in content.summary["classes"]),
        Column("verdict", "Count is"),
        Column("verdict_reason", "Why doubtful", detail=True),
        Column("area_ha", "Area, ha", 2),
        Column("imaged_ha", "Imaged, ha", 2, detail=True),
        Column("imaged_pct", "Imaged, %", 0),
        Column("per_ha", "Trees per ha", 1),
        Column("gaps", "Gaps", 0, blank=NOT_ASSESSED),
        Column("gaps_confirmed", "Gaps confirmed", 0, detail=True),
        Column("stocking_pct", "Stocking, %", 1, blank=NOT_ASSESSED),
        Column("not_assessed_ha", "Not assessed, ha", 2),
        Column("pattern", "Pattern"),
        Column("spacing_m", "Spacing, m", 1),
        Column("row_spacing_m", "Row spacing, m", 1, detail=True),
        Column("direction_deg", "Row direction, degrees", 0, detail=True),
        Column("off_pattern", "Off the pattern", 0, detail=True),
        Column("crown_m", "Crown, m", 1),
        Column("height_m", "Height, m", 1),
        Column("vigour", "Vigour", 3, detail=True),
        Column("weak", "Weak", 0),
        Column("lost", "Lost", 0),
        Column("lost_confirmed", "Lost, confirmed", 0, detail=True),
        Column("new", "New", 0),
    ]
    blocks = content.tables.blocks
    return [c for c in columns if c.name in blocks and (c.blank or c.name == "block" or blocks[c.name].notna().any())]


def blocks_heading(content: Content) -> str:
    return "Hectare grid" if content.on_grid else "Blocks"


def method(content: Content) -> dict[str, str]:
    """How the survey was made, a paragraph for each subject."""
    summary, inputs = content.summary, content.record["survey"]["inputs"]
    paragraphs = {"Trees": _about_trees(content), "Areas": _about_areas(content), "Gaps": _about_gaps(content)}
    if inputs["raster"]:
        paragraphs["Imagery"] = f"From {_listed(inputs['raster'])}."
    if crowns := summary["crowns"]:
        vigour = f" or vigour ({crowns['vigour_index']})" if crowns["vigour_index"] else ""
        source = "by the detector" if crowns["source"] == "detector" else "on the imagery"
        paragraphs["Crowns"] = f"Measured {source}. A weak tree's crown width{vigour} is far below its neighbours'."
    if inputs.get("heights"):
        ground = f", above the ground in {_listed(inputs['terrain'])}" if inputs["terrain"] else ""
        paragraphs["Heights"] = f"From {_listed(inputs['heights'])}{ground}."
    if change := summary["change"]:
        shift = f", after removing a misalignment of {number(change['shift_m'], 1)} m" if change["shift_m"] else ""
        paragraphs["Change"] = (
            f"Against {inputs['previous']}{shift}. Trees kept: {number(change['kept'])}, of which "
            f"{number(change['missed'])} are missing from one survey but show on its imagery. Trees on ground that "
            f"only one survey saw, which are neither lost nor new: {number(change['unseen'])}. "
            "An unconfirmed change may be only a tree that one survey missed."
        )
    paragraphs["Audit"] = _about_audit(summary)
    paragraphs["Software"] = f"geocount {content.record['survey']['geocount']}"
    return {subject: one_line(text) for subject, text in paragraphs.items()}


def _listed(names: str | list[str]) -> str:
    if isinstance(names, str):
        return names
    more = len(names) - _MOST_RASTERS_NAMED
    return ", ".join(names[:_MOST_RASTERS_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _about_trees(content: Content) -> str:
    record = content.record
    text = f"From {record['survey']['inputs']['points']}."
    if model := record.get("model"):
        text += f" Found by geocount's model {model['name']} ({model['sha256'][:12]})."
    if failed := content.summary["failed"]:
        text += f" These rasters could not be read, and are not counted: {_listed(failed)}."
    return text


def _about_areas(content: Content) -> str:
    blocks = "a grid of hectares" if content.on_grid else f"from {content.record['survey']['inputs']['blocks']}"
    over = {
        "imagery": "the imaged part of each block",
        "blocks": "each whole block, as there is no record of the imaged ground",
        "outline": "the outline of the trees, as there is no record of the imaged ground",
    }[content.summary["hectares_of"]]
    text = f"Blocks are {blocks}. Areas are true ground areas, and trees per hectare are over {over}."
    return f"{text} The layers are in {crs}." if (crs := crs_name(content.plane.crs)) else text


def _about_gaps(content: Content) -> str:
    summary = content.summary
    text = (
        f"The trees' positions gave {counted(summary['rows'], 'row')}. A gap is a planting site with no tree, "
        "away from roads and clearings. Stocking is the share of sites that hold a tree. It leaves out "
        f"{counted(summary['off_pattern'], 'tree')} off the pattern, and {number(summary['irregular'])} where the "
        "planting is irregular."
    )
    if summary["gaps_confirmed"] is not None:
        text += f' A gap is marked "look first" where {LOOK_FIRST_MEANS}.'
    if excluded := content.record["survey"]["inputs"].get("exclude"):
        text += f" No gap is marked on the features of {_listed(excluded)}."
    return text


def _about_audit(summary: Summary) -> str:
    audit = summary["audit"]
    if audit["estimate"] is None:
        return f"Not done. The layer audit holds {counted(audit['plots'], 'random plot')} for checking."
    return (
        f"In {counted(audit['plots_checked'], 'random plot')}, checking turned {number(audit['found_in_plots'])} "
        f"points into {number(audit['checked_in_plots'])} trees. Scaled up to the site, that takes the count from "
        f"{number(audit['found'])} to {number(audit['estimate'])}."
    )


def gap_names(content: Content) -> list[str]:
    """What a crew calls each gap: R12-7 is row 12, position 7. One in no row goes by its id."""
    gaps = content.tables.gaps[["id", "row", "position"]].astype("string")
    return ("R" + gaps["row"] + "-" + gaps["position"]).fillna("Gap " + gaps["id"]).tolist()


def block_title(name: object) -> str:
    if name is None or name is pandas.NA:
        return "Outside the blocks"
    text = one_line(name)
    return text if text.lower().startswith(("bloc", "blok", "bloq")) else f"Block {text}"
