"""A table of machines, as spreadsheets save it in any language: the encoding, separator and decimal mark all vary."""

from __future__ import annotations

import csv
import io
import re
from typing import get_args

from berth.estimator.catalog.machines import ARCHITECTURES, EC2, Listing, Machine, ec2_labels, less_overhead
from berth.model.errors import BadInput
from berth.model.instance_types import CapacityType
from berth.model.pod import CPU, MEMORY, PODS
from berth.model.quantity import amount
from berth.model.well_known import ARCH, OS

# Each column's headings, in lower case and with only their letters.
_HEADINGS = {
    "name": ("name", "type", "instancetype", "machinetype", "apiname"),
    "cpu": ("cpu", "cpus"),
    "vcpus": ("vcpus", "vcpu", "cores"),
    "memory": ("memory", "ram", "memorygib", "memorygb", "ramgib", "ramgb", "memorymib", "memorymb", "instancememory"),
    "pods": ("pods", "maxpods"),
    "gpus": ("gpus", "gpu"),
    "disk": ("disk", "ephemeralstorage"),
    "price": ("price", "priceperhour", "priceusd", "pricehour", "priceh", "hourlyprice", "ondemand", "ondemandprice"),
    "spot price": ("spotprice", "spot"),
    "zone": ("zone", "zones"),
    "capacity type": ("capacitytype",),
    "arch": ("arch", "architecture"),
    "os": ("os",),
    "category": ("category",),
    "generation": ("generation",),
}
_COLUMNS = {heading: column for column, headings in _HEADINGS.items() for heading in headings}
_LABEL, _RESOURCE = "label:", "resource:"
_NO_VALUE = "", "-", "n/a", "unavailable"
_UNITS = {"mib": "Mi", "mb": "Mi", "gib": "Gi", "gb": "Gi", "tib": "Ti", "tb": "Ti"}  # price lists mean binary ones
_NUMBER = re.compile(r"(?P<number>[0-9.,][0-9.,\s']*(?:[eE][+-]?[0-9]{1,2})?)\s*(?P<unit>[A-Za-z/ ]*)")


def read_csv(data: bytes, listing: Listing) -> None:
    text = _decoded(data).lstrip()
    hint = re.match(r"sep=(.)\r?\n", text)  # Excel's
    first_line = re.split("[\r\n]", text, maxsplit=1)[0]
    separator = hint[1] if hint else max(",;\t", key=first_line.count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
    table: _Table | None = None
    try:
        for cells in reader:
            if not "".join(cells).strip() or (hint and reader.line_num == 1):
                continue
            if table is None:
                table = _Table(cells, listing, has_decimal_commas=separator == ";")
            else:
                table.add_row(cells)
    except csv.Error as error:
        raise BadInput(str(error), f"line {reader.line_num}") from None
    except BadInput as error:
        raise BadInput(str(error), f"line {reader.line_num}") from None


def _decoded(data: bytes) -> str:
    if data.startswith(b"PK\x03\x04"):
        raise BadInput("this is a workbook: save it as CSV")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


class _Table:
    def __init__(self, headings: list[str], listing: Listing, *, has_decimal_commas: bool) -> None:
        self._listing, self._has_decimal_commas = listing, has_decimal_commas
        self._columns = [_column(heading.strip()) for heading in headings]
        for column in filter(None, self._columns):
            if self._columns.count(column) > 1:
                raise BadInput(f'there are two columns for "{column}"')
        for needed in (("name",), ("cpu", "vcpus"), ("memory",)):
            if not set(needed) & set(self._columns):
                raise BadInput(f"there is no column {' or '.join(needed)}; the first line must have the headings")
        if unknown := [
            text for text, column in zip(headings, self._columns, strict=True) if text.strip() and not column
        ]:
            listing.warnings.append(f"these columns are not read: {', '.join(unknown)}; write label:KEY for a label")
        if "cpu" not in self._columns:
            listing.warnings.append("with no column cpu, sizes count as nominal, and the usual overhead is taken off")
        self._memory_unit = "Mi" if re.search("mi?b", headings[self._columns.index("memory")].lower()) else "Gi"

    def add_row(self, cells: list[str]) -> None:
        if "".join(cells[len(self._columns) :]).strip():
            raise BadInput(f"it has {len(cells)} cells for {len(self._columns)} columns; quote a number with a comma")
        cells_by_column = zip(self._columns, map(str.strip, cells), strict=False)
        row = {column: cell for column, cell in cells_by_column if column and cell.lower() not in _NO_VALUE}
        for needed in ("name", "cpu" if "cpu" in self._columns else "vcpus", "memory"):
            if needed not in row:
                raise BadInput(f"{needed} is empty")
        self._listing.add(self._machine(row))
        capacity_type = re.sub("^on.?demand$", "on-demand", row.get("capacity type", "on-demand").lower())
        if capacity_type not in get_args(CapacityType):
            raise BadInput(f'the capacity type "{capacity_type}" is none of on-demand, spot and reserved')
        for column, how in (("price", capacity_type), ("spot price", "spot")):
            for zone in re.findall(r"[^\s,;|]+", row.get("zone", "")) or [""] if column in row else ():
                self._listing.add_price(row["name"], zone, how, self._price(column, row[column]))

    def _machine(self, row: dict[str, str]) -> Machine:
        resources = {"cpu" if "cpu" in row else "vcpus": CPU, "memory": MEMORY, "pods": PODS}
        resources |= {"gpus": "nvidia.com/gpu", "disk": "ephemeral-storage"}
        resources |= {column: column.removeprefix(_RESOURCE) for column in row if column.startswith(_RESOURCE)}
        size = {name: self._amount(column, name, row[column]) for column, name in resources.items() if column in row}
        if not (size[CPU] and size[MEMORY]):
            raise BadInput(f"{row['name']} has no CPU or no memory")
        size = {name: units for name, units in size.items() if units}
        cores = self._amount("vcpus", CPU, row["vcpus"]) if "vcpus" in row else -(-size[CPU] // 1000) * 1000
        if cores < size[CPU]:
            raise BadInput("cpu, which is what is allocatable, is above vcpus")
        labels = _labels(row, cores // 1000)
        if "cpu" not in row:
            return less_overhead(row["name"], labels, size)
        return Machine(row["name"], labels, size, {CPU: cores} if cores != size[CPU] else {})

    def _amount(self, column: str, resource: str, cell: str) -> int:
        number, unit = self._number(column, cell)
        unit = "" if unit.lower() in _COLUMNS else _UNITS.get(unit.lower(), unit)  # as in "4 vCPUs"
        if not unit and column in ("memory", "disk"):
            unit = self._memory_unit if column == "memory" else "Gi"
        return amount(resource, number + unit)

    def _price(self, column: str, cell: str) -> float:
        number, unit = self._number(column, re.sub(r"^(US\$|USD|EUR)|[$€£¥]|USD|EUR", "", cell).strip())
        if not re.fullmatch(r"(hourly|(per |/ ?)h(our|r)?)?", unit.lower()) or float(number) > 1e9:
            raise BadInput(f'{column}: "{cell}" is not a price for an hour')
        return float(number)

    def _number(self, column: str, cell: str) -> tuple[str, str]:
        """The number with a decimal point and no grouping, and the unit after it."""
        parts = _NUMBER.fullmatch(cell)
        number = re.sub(r"[\s']", "", parts["number"]) if parts else ""
        grouping = "." if self._has_decimal_commas else ","
        # A price of 1.536 is never meant as thousands, whatever the separator.
        if re.fullmatch(rf"[1-9][0-9]{{0,2}}(\{grouping}[0-9]{{3}})+([.,][0-9]+)?", number) and (
            "price" not in column or {".", ","} <= set(number)
        ):
            number = number.replace(grouping, "")
        number = number.replace(",", ".")
        if not (parts and re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", number)):
            raise BadInput(f'{column}: "{cell}" is not a number')
        return number, parts["unit"].strip()


def _column(heading: str) -> str:
    """Empty if it is unknown."""
    if heading.startswith((_LABEL, _RESOURCE)):
        return heading
    return _COLUMNS.get(re.sub("[^a-z]", "", heading.lower()), "")


def _labels(row: dict[str, str], cores: int) -> dict[str, str]:
    labels = ec2_labels(row["name"])
    if labels:
        labels[f"{EC2}cpu"] = str(cores)
    labels |= {EC2 + column: row[column] for column in ("category", "generation") if column in row}
    if "arch" in row:
        labels[ARCH] = ARCHITECTURES.get(row["arch"].lower(), row["arch"].lower())
    if "os" in row:
        labels[OS] = row["os"].lower()
    return labels | {column.removeprefix(_LABEL): cell for column, cell in row.items() if column.startswith(_LABEL)}
