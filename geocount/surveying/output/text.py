"""Putting users' text into documents."""

import re
from functools import cache
from pathlib import Path

lazy import jinja2

# XML can hold none of these. Lone surrogates stand for the bytes of a file name that is not UTF-8.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
_NOT_CHARACTERS = re.compile(r"[\ud800-\udfff\ufffe\uffff]")


def one_line(value: object) -> str:
    return _NOT_CHARACTERS.sub("\ufffd", _CONTROLS.sub(" ", str(value)))


def render(template: str, **values: object) -> str:
    """Fill one of this package's templates, with every value escaped."""
    return _templates().get_template(template).render(**values)


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=lambda value: one_line(value) if type(value) is str else value,
    )
