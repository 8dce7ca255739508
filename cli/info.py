from collections.abc import Iterator, Mapping

import click

import geocount
from geocount.cli.common import Result, pixel_size_option, reporting

# Too long to read on a terminal; --json has them.
_BULKY = ("searched_wkt", "scenes", "grid")
_MOST_ITEMS = 12


@click.command()
@click.argument("path", metavar="[RASTER|MODEL|TREES]", default="bundled")
@pixel_size_option
@reporting
def info(path: str, pixel_size: str | None, progress: geocount.Progress) -> Result:
    """Describe a raster, a model (by default the bundled one) or an output of detect."""
    facts = geocount.info(path, pixel_size=pixel_size, progress=progress)
    return Result(facts, "\n".join(_lines(facts, "")))


def _lines(facts: Mapping[str, object], indent: str) -> Iterator[str]:
    for name, value in facts.items():
        if name in _BULKY or value == []:
            continue
        items = value[:_MOST_ITEMS] if isinstance(value, list) else [value]
        if records := [item for item in items if isinstance(item, dict)]:
            yield f"{indent}{name}"
            for record in records:
                yield from _lines(record, indent + "  ")
        else:
            text = ", ".join("none" if item is None else str(item) for item in items)
            more = ", ..." if isinstance(value, list) and len(value) > _MOST_ITEMS else ""
            yield f"{indent + name:<22}{text}{more}"
