"""The one reader of CSV files, as people and spreadsheets save them."""

import csv
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gateway.errors import OfframpError
from gateway.inputs.fields import NO_VALUE, plain_name

DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 50
INFLUX_ANNOTATIONS = ("#group", "#datatype", "#default")  # rows that InfluxDB writes above each header
FORMULA_STARTS = ("=", "+", "-", "@")
_GUARDED = {f"'{start}" for start in FORMULA_STARTS}
# The comma is a thousands mark in some countries and a decimal one in others.
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# With both marks in one number, the first is the thousands mark.
BOTH_MARKS = re.compile(r"[-+]?\d{1,3}(?:([.,])\d{3})+(?!\1)[.,]\d+")
# A space, or in Switzerland an apostrophe, can only be a thousands mark.
THOUSANDS_MARK = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))")
NUMBER = re.compile(rf"[-+\N{{MINUS SIGN}}]?(?:[\d.,]|{THOUSANDS_MARK.pattern})*\d\.?(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class CsvTable:
    """Rows of a CSV file, without the blank ones. Columns are asked for by name, in any letter case."""

    path: Path
    names: tuple[str, ...]  # as the header spells them; empty for a column with no name
    rows: list[list[str]]
    lines: list[int]  # each row's line in the file, from 1
    delimiter: str

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return plain_name(name) in map(plain_name, self.names)

    def part(self, rows: slice) -> "CsvTable":
        return replace(self, rows=self.rows[rows], lines=self.lines[rows])

    def text(self, name: str) -> list[str]:
        """A column, with no space around its cells, nor the apostrophe that keeps one from being a formula."""
        at = self._index(name)
        cells = [row[at].strip() for row in self.rows]
        return [cell[1:] if cell[:2] in _GUARDED else cell for cell in cells]

    def numbers(self, name: str, words: Mapping[str, float] | None = None) -> NDArray[np.float64]:
        """A column, with NaN for a cell that is empty, infinite, or says that there is no value.

        `words` gives the values of any words that the cells may hold, in lower case.
        """
        at = self._index(name)
        try:
            values = np.array([row[at] for row in self.rows], np.float64)
        except ValueError:
            values = self._spelt_numbers(name, words or {})
        values[~np.isfinite(values)] = np.nan
        return values

    def fault(self, row: int, what: str) -> OfframpError:
        return OfframpError(f"{self.path}, line {self.lines[row]}: {what}")

    def _index(self, name: str) -> int:
        found = [at for at, column in enumerate(self.names) if plain_name(column) == plain_name(name)]
        if not found:
            raise OfframpError(f'{self.path}: no "{name}" column; it has {", ".join(filter(None, self.names))}')
        if len(found) > 1:
            raise OfframpError(f'{self.path}: {len(found)} columns are named "{name}"; rename or remove the others')
        return found[0]

    def _spelt_numbers(self, name: str, words: Mapping[str, float]) -> NDArray[np.float64]:
        cells = [THOUSANDS_MARK.sub("", cell) for cell in self.text(name)]
        if both := next(filter(None, map(BOTH_MARKS.fullmatch, cells)), None):
            cells = [re.sub(rf"(?<=\d)[{both[1]}](?=\d{{3}}(?!\d))", "", cell) for cell in cells]
        if commas := [row for row, cell in enumerate(cells) if "," in cell]:
            unclear = self.delimiter != ";" and all(MAYBE_THOUSANDS.fullmatch(cells[row]) for row in commas)
            if unclear or any("." in cell for cell in cells):
                what = f'the comma in "{cells[commas[0]]}" ({name}) may mark decimals or thousands'
                raise self.fault(commas[0], f"{what}; save the column with decimal points and no thousands marks")
        values = []
        for row, cell in enumerate(cells):
            try:
                values.append(float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")))
            except ValueError:
                if cell.lower() not in NO_VALUE and cell.lower() not in words:
                    raise self.fault(row, f'{name} is "{cell[:40]}", which is not a number') from None
                values.append(words.get(cell.lower(), math.nan))
        return np.array(values)


def read_table(path: Path, expected: Sequence[str] = ()) -> CsvTable:
    """A whole file. `expected` names columns that it may have, which tells its header from a title above it."""
    return next(read_blocks(path, expected, None))


def read_blocks(path: Path, expected: Sequence[str] = (), block_rows: int | None = 20_000) -> Iterator[CsvTable]:
    """A file of any size, as one table or more."""
    with path.open("rb") as start:
        encoding = json.detect_encoding(start.read(4))
    try:
        with path.open(encoding=encoding, newline="") as file:
            first_lines = list(islice(file, HEADER_WITHIN_LINES))
            skipped, delimiter = _find_header(path, first_lines, expected)
            file.seek(0)
            reader = csv.reader(islice(file, skipped, None), delimiter=delimiter, skipinitialspace=True, strict=True)
            header = next(reader)
            names = (header[0].removeprefix("# ").strip(), *(name.strip() for name in header[1:]))  # NumPy writes "# "
            if _has_row_names(first_lines[skipped + 1 :], delimiter, len(names)):
                names = ("", *names)
            table = CsvTable(path, names, [], [], delimiter)
            for row in reader:
                if not (row and row[0].strip()) and not "".join(row).strip():
                    continue
                if row == header or row[0] in INFLUX_ANNOTATIONS:  # files that were joined end to end
                    continue
                if len(table.rows) == block_rows:
                    yield table
                    table = CsvTable(path, names, [], [], delimiter)
                table.rows.append(row)
                table.lines.append(skipped + reader.line_num)
                if len(row) != len(names):
                    if "".join(row[len(names) :]).strip():
                        what = f"{len(row)} cells under {len(names)} headings"
                        raise table.fault(-1, f'{what}; put quotes around a cell that holds "{delimiter}"')
                    row += [""] * (len(names) - len(row))
            yield table
    except UnicodeError:
        raise OfframpError(f'{path}: not UTF-8 text; save it as "CSV UTF-8"') from None
    except csv.Error as error:
        raise OfframpError(f"{path}: not a CSV file ({error}); look for a quote that is never closed") from None


def _find_header(path: Path, lines: list[str], expected: Sequence[str]) -> tuple[int, str]:
    """The first line, and delimiter, that gives the most expected names, and then the most words."""
    if not "".join(lines).strip():
        raise OfframpError(f"{path}: the file is empty")
    wanted = set(map(plain_name, expected))

    def likeness(candidate: tuple[int, str]) -> tuple[int, int]:
        cells = next(csv.reader([lines[candidate[0]]], delimiter=candidate[1], skipinitialspace=True), [])
        names = [plain_name(cell) for cell in cells]
        return len(wanted.intersection(names)), sum(name.lstrip("#_")[:1].isalpha() for name in names)

    lines_with_text = [at for at, line in enumerate(lines) if line.strip()]
    starts = [at for at in lines_with_text if not lines[at].startswith(INFLUX_ANNOTATIONS)] or lines_with_text
    # R separates with spaces, and then puts each heading in quotes.
    return max(((at, mark) for at in starts for mark in DELIMITERS + " " * ('" "' in lines[at])), key=likeness)


def _has_row_names(lines: list[str], delimiter: str, headings: int) -> bool:
    """Whether each row begins with its own name or number, under no heading, as in R's tables."""
    rows = [row for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if row]
    if len(rows) < 3 or any(len(row) != headings + 1 for row in rows) or not any(row[-1].strip() for row in rows):
        return False
    names = [row[0] for row in rows]
    if all(name.isdecimal() for name in names) and not lines[0].startswith('"'):
        # An unquoted decimal comma also gives one more cell, but its whole parts do not count up like this.
        return all(int(earlier) < int(later) for earlier, later in pairwise(names))
    return lines[0].startswith('"') and len(set(names)) == len(names)
