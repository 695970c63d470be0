"""Reads a user's CSV or `.npz` file. Where a file could mean two things, the error names the parameter that decides."""

import csv
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from ncore import checks
from ncore.data import Examples

MOST_CATEGORIES = 100
_MOST_NUMERIC_CLASSES = 10
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-", "--", "."}
_LIKE_A_NUMBER = (
    r"(?:[A-Z]{3} )?[\W_]*\d[\d\W_]*(?:[eE][-+]?\d+)?(?:\s?[^\W\d]{1,3})?"  # 1,5  $3  12%  5 kg  2024-01-31
)


class Dataset(NamedTuple):
    examples: Examples  # labels are integers, and regression targets a column of floats
    columns: dict[str, str]  # how each input was read
    classes: list[str]  # empty for regression


def read_file(
    path: str | Path,
    target: str = "",
    *,
    task: str = "auto",
    separator: str = ",",
    decimal: str = ".",
    skip_rows: int = 0,
    encoding: str = "utf-8-sig",
    categorical: Sequence[str] = (),
    ignore: Sequence[str] = (),
    max_megabytes: float = 200.0,
) -> Dataset:
    """Read a CSV file with a header and a `target` column, or an `.npz` file with arrays `images` and `labels`.

    With `task="auto"`, a target of text or of at most 10 distinct whole numbers means classification, and any other
    regression. The labels of an `.npz` file are classes unless they have fractions.
    """
    path = Path(path)
    checks.one_of("task", task, ("auto", "classification", "regression"))
    _check_size(path.stat().st_size, max_megabytes)
    if path.suffix.lower() == ".npz":
        return _read_arrays(path, task, max_megabytes)
    cells = _read_cells(path, target, "\t" if separator == r"\t" else separator, skip_rows, encoding)
    for name, given in (("target", [target]), ("categorical", categorical), ("ignore", ignore)):
        if unknown := [column for column in given if column not in cells]:
            raise checks.invalid(name, f"a column among {list(cells)}", unknown[0])
    checks.one_of("decimal", decimal, (".", ","))
    kept = [name for name in cells if name == target or name not in ignore]
    table = pd.DataFrame({name: _parse(cells[name], decimal, name in categorical) for name in kept})
    inputs = table.drop(columns=target)
    if inputs.empty:
        raise ValueError(f"Expected at least one column besides the target {target!r} and those in `ignore`.")
    columns = {str(name): _describe(column) for name, column in inputs.items()}
    y, classes = _targets(table[target].to_numpy(), task, _MOST_NUMERIC_CLASSES)
    return Dataset(Examples(pd.get_dummies(inputs).to_numpy("float64"), y), columns, classes)


def _check_size(size: int, max_megabytes: float) -> None:
    if size > checks.non_negative("max_megabytes", max_megabytes) * 1e6:
        raise ValueError(
            f"The data take {size / 1e6:.3g} MB, over the limit of {max_megabytes:g}. Raise `max_megabytes`."
        )


def _read_cells(path: Path, target: str, separator: str, skip_rows: int, encoding: str) -> pd.DataFrame:
    """Return the file's cells as text, indexed by line number."""
    if len(separator) != 1:
        raise checks.invalid("separator", "one character", separator)
    checks.integer("skip_rows", skip_rows, minimum=0)
    with path.open(encoding=encoding, newline="") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            lines = [(reader.line_num, [normalize("NFC", cell).strip() for cell in row]) for row in reader]
        except UnicodeError as error:
            raise ValueError(f"The file is not {encoding} text. Save it as UTF-8 CSV, or set `encoding`.") from error
        except csv.Error as error:
            raise ValueError(f"Line {reader.line_num} is not valid CSV ({error}). Check `separator`.") from error
    rows = {number: row for number, row in lines if any(row) and number > skip_rows}
    if len(rows) < 2:
        raise ValueError("Expected a header and at least one row of data. The file has fewer.")
    first = next(iter(rows))
    header = rows.pop(first)
    if target not in header or len(header) == 1:
        _explain_missing_header(target, separator, {first: header, **rows})
    for number, row in rows.items():
        if len(row) != len(header):
            raise ValueError(
                f"Line {number} has {len(row)} fields, but the header on line {first} has {len(header)}. Remove any "
                "notes, quote cells that hold the separator, or set `separator`, `decimal` or `skip_rows`."
            )
    cells = pd.DataFrame(list(rows.values()), index=list(rows), columns=header)
    cells = cells.loc[
        :, [bool(name) or bool(column.ne("").any()) for name, column in cells.items()]
    ]  # stray separators
    if "" in cells:
        raise ValueError(
            f"A column on line {first} has no name. If it is a row index, name it and list it in `ignore`."
        )
    if cells.columns.has_duplicates:
        raise ValueError(f"Expected a distinct name for each column on line {first} (see `skip_rows`). Found: {header}")
    return cells


def _explain_missing_header(target: str, separator: str, rows: dict[int, list[str]]) -> None:
    for index, (number, row) in enumerate(list(rows.items())[:30]):
        if index and target and target in row and len(row) > 1:
            raise ValueError(
                f"The header seems to be on line {number}, under a title. Set `skip_rows` to {number - 1}."
            )
        for other in {",", ";", "\t", "|"} - {separator}:
            fields = [field.strip(' "') for field in separator.join(row).split(other)]
            if len(fields) > 1 and target in fields:
                raise ValueError(
                    f"Line {number} is separated by {other!r}, not {separator!r}. Set `separator` to that."
                )


def _parse(cells: pd.Series, decimal: str, categorical: bool) -> pd.Series:
    """Return a column as numbers or as text."""

    def refuse(bad: pd.Series, problem: str) -> None:
        if bad.any():
            raise ValueError(f"Line {bad.idxmax()}, column {cells.name!r}: {cells[bad].iloc[0]!r} {problem}")

    missing = cells.eq("") if categorical else cells.str.lower().isin(_MISSING)
    refuse(missing, "is a missing value. Fill it in, remove the row, or list the column in `ignore`.")
    if not categorical:
        point = re.escape(decimal)
        is_number = cells.str.fullmatch(rf"[-+]?([0-9]+{point}?[0-9]*|{point}[0-9]+)([eE][-+]?[0-9]+)?")
        if is_number.all():
            numbers = cells.str.replace(decimal, ".").astype("float64")
            refuse(numbers.abs() > 1e30, "is too large.")
            return numbers
        if is_number.any() or cells.map(lambda cell: bool(re.fullmatch(_LIKE_A_NUMBER, cell))).mean() > 0.5:
            refuse(
                ~is_number,
                f"is not a plain number with the decimal mark {decimal!r}. Set `decimal`, remove units and thousands "
                "marks, or list the column in `categorical` or `ignore`.",
            )
        spellings = cells.groupby(cells.str.normalize("NFKC").str.casefold().str.rstrip(".")).transform("first")
        refuse(
            cells != spellings, "is also written another way. Use one spelling, or list the column in `categorical`."
        )
        refuse(cells == cells.name, "repeats the header. Remove that line.")
    if cells.nunique() > min(MOST_CATEGORIES, max(len(cells) // 2, 2)):
        raise ValueError(f"Column {cells.name!r} has {cells.nunique()} distinct texts, too many. List it in `ignore`.")
    return cells


def _describe(column: pd.Series) -> str:
    return "number" if column.dtype.kind == "f" else f"{column.nunique()} categories"


def _targets(values: np.ndarray, task: str, most_classes: int) -> tuple[np.ndarray, list[str]]:
    numeric = values.dtype.kind in "biuf"
    names, codes = np.unique(values if numeric else values.astype(str), return_inverse=True)
    if len(names) < 2:
        raise ValueError("Expected a target that varies. It has one value in every row.")
    if task == "auto":
        whole = not numeric or (len(names) <= most_classes and (names.astype(float) % 1 == 0).all())
        task = "classification" if whole else "regression"
    if task == "regression" and not numeric:
        raise checks.invalid("task", '"classification" for a target of text', task)
    if task == "regression":
        return values.astype("float64")[:, None], []
    return codes.astype("int32"), [f"{name:g}" if numeric else str(name) for name in names]


def _read_arrays(path: Path, task: str, max_megabytes: float) -> Dataset:
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path.name} is not an `.npz` archive. Write one with `numpy.savez`.")
    with np.load(path, allow_pickle=False) as archive:
        _check_size(sum(member.file_size for member in archive.zip.infolist()), max_megabytes)
        names = next((pair for pair in (("images", "labels"), ("x", "y")) if set(pair) <= set(archive)), None)
        if names is None:
            raise ValueError(f"Expected arrays named `images` and `labels`, or `x` and `y`. Found: {list(archive)}")
        try:
            images, labels = (archive[name] for name in names)
        except (ValueError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path.name} is damaged, or holds pickled objects, which are never loaded.") from error
    if labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(axis=1)  # one-hot
    if images.dtype.kind not in "biuf" or images.ndim not in (2, 3, 4) or labels.size != len(images):
        raise ValueError(
            "Expected numeric images of shape (count, height, width[, channels]) and one label each. "
            f"Found: {images.dtype} {images.shape} and labels {labels.shape}"
        )
    if images.ndim == 4 and images.shape[1] <= 4 < images.shape[3]:
        raise ValueError(
            f"Expected the channels on the last axis. Found images of shape {images.shape}: transpose them."
        )
    if not np.isfinite(images).all() or (labels.dtype.kind == "f" and not np.isfinite(labels).all()):
        raise ValueError("The arrays have missing values (NaN or infinity). Fill them in, or remove those examples.")
    images = images[..., None] if images.ndim == 3 else images
    y, classes = _targets(labels.ravel(), task, MOST_CATEGORIES)
    return Dataset(Examples(images.astype("float32"), y), {names[0]: "×".join(map(str, images.shape[1:]))}, classes)
