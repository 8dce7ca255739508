"""What pyogrio cannot do with a GeoPackage, done in the SQLite database that it is."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from geocount.errors import OutputError

# The table in which QGIS looks for a layer's style.
STYLES = "layer_styles"
_CREATE_STYLES = f"""
    CREATE TABLE IF NOT EXISTS {STYLES} (
        id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, f_table_catalog TEXT, f_table_schema TEXT, f_table_name TEXT,
        f_geometry_column TEXT, styleName TEXT, styleQML TEXT, styleSLD TEXT, useAsDefault BOOLEAN, description TEXT,
        owner TEXT, ui TEXT, update_time DATETIME
    )"""
_REGISTER_STYLES = f"""
    INSERT OR IGNORE INTO gpkg_contents (table_name, data_type, identifier, srs_id)
    VALUES ('{STYLES}', 'attributes', '{STYLES}', 0)"""
# QGIS finds a style only if the schema is empty text, and not NULL.
_ADD_STYLE = f"""
    INSERT INTO {STYLES} (
        f_table_catalog, f_table_schema, f_table_name, f_geometry_column, styleName, styleQML, styleSLD, useAsDefault
    )
    SELECT '', '', :name, 'geom', :name, :qml, '', 1
    WHERE NOT EXISTS (SELECT 1 FROM {STYLES} WHERE f_table_name = :name)"""


def check_closed(path: Path) -> None:
    """Replacing a GeoPackage under a program that is editing it would corrupt it."""
    if path.suffix.lower() != ".gpkg":
        return
    busy = any(path.with_name(path.name + ending).exists() for ending in ("-wal", "-shm", "-journal"))
    if not busy and path.exists():
        try:
            with closing(sqlite3.connect(path, timeout=0)) as database:
                database.execute("BEGIN IMMEDIATE")
        except sqlite3.DatabaseError as error:
            busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    if busy:
        raise OutputError(f"{path} is open in another program, such as QGIS; close it there, or choose another name.")


def layer_names(path: Path) -> set[str]:
    """In lower case. There are none in a file that is missing or is no GeoPackage."""
    return _names(path, "SELECT table_name FROM gpkg_contents")


def styled_layers(path: Path) -> set[str]:
    return _names(path, f"SELECT f_table_name FROM {STYLES}")


def _names(path: Path, query: str) -> set[str]:
    if not path.exists():
        return set()
    try:
        with closing(sqlite3.connect(path)) as database:
            return {str(name).lower() for (name,) in database.execute(query)}
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            return set()
        raise


def store_styles(path: Path, styles: Mapping[str, str]) -> None:
    """Give each named layer its QGIS style, unless it has one."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")  # it is a draft
        database.execute(_CREATE_STYLES)
        database.execute(_REGISTER_STYLES)
        database.executemany(_ADD_STYLE, [{"name": name, "qml": qml} for name, qml in styles.items()])


def drop_layer(path: Path, name: str) -> None:
    """`name` is one of ours, and so needs no quoting."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"DROP TABLE IF EXISTS {name}")
        database.execute(f"DROP TABLE IF EXISTS rtree_{name}_geom")
        listings = "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE c.name = 'table_name'"
        for (listing,) in database.execute(f"{listings} AND t.type = 'table' AND t.name GLOB 'gpkg_[a-z]*'").fetchall():
            database.execute(f'DELETE FROM "{listing}" WHERE table_name = ?', (name,))
