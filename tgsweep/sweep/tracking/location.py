"""Where the MLflow copy is kept, and how to open it."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path, PurePath
from urllib.parse import quote

from tgsweep.errors import InputError

_VARIABLE, _DATABASE = "MLFLOW_TRACKING_URI", "mlflow.db"


def tracking_uri() -> str:
    """The store's URI. Raises InputError for a local one that SQLite cannot use, since MLflow
    would retry that for minutes."""
    if uri := os.environ.get(_VARIABLE):
        return uri
    path = Path(_DATABASE).absolute()
    try:
        with closing(sqlite3.connect(path)) as database:
            database.execute("SELECT count(*) FROM sqlite_master")
    except sqlite3.OperationalError as error:
        advice = f"if its file system has no locks, set {_VARIABLE} or resume on one that has"
        raise InputError(f"{_DATABASE}: {error}; {advice}") from error
    except sqlite3.DatabaseError as error:
        raise InputError(f"{_DATABASE} is damaged, so move it away first: {error}") from error
    return sqlite_uri(path)


def sqlite_uri(path: PurePath) -> str:
    return f"sqlite:///{quote(path.as_posix(), safe='/: ')}"


def how_to_browse() -> str:
    """It names the store, as a bare `mlflow ui` prefers an old ./mlruns. A URI that the user gave
    may hold a password, so it is not shown."""
    if (uri := os.environ.get(_VARIABLE, "")).startswith(("http", "databricks")):
        return f"The runs are on the MLflow server that {_VARIABLE} names."
    store = f'"${_VARIABLE}"' if uri else sqlite_uri(PurePath(_DATABASE))
    return f"Browse the runs with: mlflow ui --backend-store-uri {store}"
