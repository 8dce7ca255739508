"""What heads the reports: the title, who they are for and by, the flight's date and a logo."""

import datetime
import io
from dataclasses import dataclass
from pathlib import Path

lazy from PIL import Image, ImageOps

from geocount.errors import InputError, reason
from geocount.options import PathArg
from geocount.surveying.output.text import one_line

# Sharp on paper at the 5 cm that a logo is given.
_LOGO_PX = (600, 300)


@dataclass(frozen=True)
class Cover:
    """`logo` is a PNG."""

    title: str
    client: str | None = None
    surveyor: str | None = None
    flight_date: datetime.date | None = None
    logo: bytes | None = None

    @property
    def details(self) -> dict[str, str | datetime.date]:
        details = {
            "Client": self.client,
            "Surveyor": self.surveyor,
            "Flown": self.flight_date,
            "Report made": datetime.date.today(),
        }
        return {name: value for name, value in details.items() if value}


def make_cover(
    title: str,
    *,
    client: str | None = None,
    surveyor: str | None = None,
    flight_date: str | datetime.date | None = None,
    logo: PathArg | None = None,
) -> Cover:
    return Cover(
        one_line(title),
        one_line(client) if client else None,
        one_line(surveyor) if surveyor else None,
        _parse_date(flight_date) if flight_date else None,
        _read_logo(Path(logo).expanduser()) if logo else None,
    )


def _parse_date(value: str | datetime.date) -> datetime.date:
    try:
        return datetime.datetime.fromisoformat(str(value).strip()).date()
    except ValueError:
        raise InputError(f"--flight-date cannot be '{value}'; give year, month and day, as in 2026-05-31.") from None


def _read_logo(path: Path) -> bytes:
    try:
        with Image.open(path, formats=("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")) as image:
            logo = ImageOps.exif_transpose(image).convert("RGBA")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be used as the logo ({reason(error)}); give a PNG or JPEG.") from error
    logo.thumbnail(_LOGO_PX)
    png = io.BytesIO()
    logo.save(png, "PNG")
    return png.getvalue()
