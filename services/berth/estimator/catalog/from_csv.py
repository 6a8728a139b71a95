"""A table of machines, with the headings that people and price lists give it."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple, get_args

from berth.estimator.catalog.machines import ARCHITECTURES, EC2, MIB, Listing, Machine, ec2_labels, less_overhead
from berth.estimator.catalog.spreadsheet import Row, decimal_mark, number_and_unit, read_sheet, without_currency
from berth.model.errors import BadInput
from berth.model.instance_types import CapacityType
from berth.model.pod import CPU, EPHEMERAL_STORAGE, MEMORY, PODS
from berth.model.quantity import amount, spell
from berth.model.well_known import ARCH, OS
from berth.questions.savings_answer import HOURS_IN_A_MONTH

# Each column's headings, in lower case and with only their letters.
_HEADINGS = {
    "name": ("name", "type", "instance", "instancename", "instancetype", "machinetype"),
    "api name": ("apiname",),
    "cpu": ("cpu", "cpus"),
    "vcpus": ("vcpus", "vcpu", "cores"),
    "memory": ("memory", "mem", "ram", "instancememory"),
    "pods": ("pods", "maxpods"),
    "gpus": ("gpus", "gpu"),
    "disk": ("disk", "ephemeralstorage"),
    "price": ("price", "priceperhour", "cost", "ondemand", "ondemandprice", "ondemandrate", "ondemandlinuxpricing"),
    "spot price": ("spotprice", "spot"),
    "zone": ("zone", "zones"),
    "capacity type": ("capacitytype",),
    "arch": ("arch", "architecture"),
    "os": ("os",),
    "category": ("category",),
    "generation": ("generation",),
}
_COLUMNS = {heading: column for column, headings in _HEADINGS.items() for heading in headings}
_NEEDED = ("name", "api name"), ("cpu", "vcpus"), ("memory",)
_FILLERS = "per", "in", "us", "usd", "eur", "gbp", "chf", "jpy", "cny", "inr", "cad", "aud", "brl"  # in a heading
_LABEL, _RESOURCE = "label:", "resource:"
_NO_VALUE = "", "-", "n/a", "#n/a", "unavailable"
_BYTES = {prefix + suffix: f"{prefix.upper()}i" for prefix in "mgt" for suffix in ("i", "ib", "b", "o")}  # all binary
_CORES = {"m": "m", "millicores": "m", "cores": "", "cpu": "", "cpus": "", "vcpu": "", "vcpus": ""}
_HOURS = dict.fromkeys(("h", "hr", "hour", "hourly"), 1) | dict.fromkeys(("mo", "month", "monthly"), HOURS_IN_A_MONTH)
_UNITS: dict[str, Collection[str]] = {
    "cpu": _CORES,
    "vcpus": _CORES,
    "memory": _BYTES,
    "disk": _BYTES,
    "price": _HOURS,
    "spot price": _HOURS,
}
_LEAST_MEMORY, _MOST_MEMORY_A_CORE = MIB, 200 * 1024 * MIB  # beyond these, the unit is mistaken
_MOST_TITLE_ROWS = 10
_GPU = "nvidia.com/gpu"


class _Column(NamedTuple):
    name: str = ""  # empty if it is not read
    unit: str = ""  # as the heading has it, in lower case


def read_csv(data: bytes, listing: Listing) -> None:
    rows, separator = read_sheet(data)
    if not rows:
        return
    start = min(range(len(rows[:_MOST_TITLE_ROWS])), key=lambda index: len(_missing_columns(rows[index].cells)))
    row, *body = rows[start:]
    try:
        table = _Table(row.cells, body, separator, listing)
        for row in body:
            if row.cells != rows[start].cells:  # two tables may have been joined
                table.add_row(row.cells)
    except BadInput as error:
        raise BadInput(str(error), f"line {row.line}") from None


def _missing_columns(headings: list[str]) -> list[tuple[str, ...]]:
    found = {_column(heading).name for heading in headings}
    return [names for names in _NEEDED if found.isdisjoint(names)]


class _Table:
    def __init__(self, headings: list[str], body: list[Row], separator: str, listing: Listing) -> None:
        self._listing, self._units = listing, dict(map(_column, headings))
        self._columns = [_column(heading).name for heading in headings]
        for column in filter(None, self._columns):
            if self._columns.count(column) > 1:
                raise BadInput(f'there are two columns for "{column}"')
        if missing := _missing_columns(headings):
            raise BadInput(f"there is no column {missing[0][0]}; the table must begin with its headings")
        if unknown := [text for text, column in zip(headings, self._columns, strict=True) if text and not column]:
            listing.warnings.append(f"these columns are not read: {', '.join(unknown)}; write label:KEY for a label")
        if "cpu" not in self._columns:
            listing.warnings.append("with no column cpu, sizes count as nominal, and the usual overhead is taken off")
        values = (self._values(row.cells).items() for row in body)
        self._mark = decimal_mark((cell for row in values for column, cell in row if column in _UNITS), separator)

    def _values(self, cells: list[str]) -> dict[str, str]:
        by_column = zip(self._columns, cells, strict=False)
        return {
            column: cell
            for column, cell in by_column
            if column and (without_currency(cell) if "-" in cell else cell).lower() not in _NO_VALUE  # as in "$ -"
        }

    def add_row(self, cells: list[str]) -> None:
        if "".join(cells[len(self._columns) :]):
            raise BadInput(f"it has {len(cells)} cells for {len(self._columns)} columns; quote a number with a comma")
        row = self._values(cells)
        if "api name" in row:  # beside it, the name is one for people
            row["name"] = row["api name"]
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
        resources |= {"gpus": _GPU, "disk": EPHEMERAL_STORAGE}
        resources |= {column: column.removeprefix(_RESOURCE) for column in row if column.startswith(_RESOURCE)}
        size = {name: self._amount(column, name, row[column]) for column, name in resources.items() if column in row}
        if not (size[CPU] and size[MEMORY]):
            raise BadInput(f"{row['name']} has no CPU or no memory")
        if not _LEAST_MEMORY <= size[MEMORY] <= _MOST_MEMORY_A_CORE * -(-size[CPU] // 1000):
            sizes = f"{spell(MEMORY, size[MEMORY])} of memory for {spell(CPU, size[CPU])} CPUs"
            raise BadInput(f'{row["name"]} would have {sizes}: give the unit, as in the heading "memory (MiB)"')
        size = {name: units for name, units in size.items() if units}
        cores = self._amount("vcpus", CPU, row["vcpus"]) if "vcpus" in row else -(-size[CPU] // 1000) * 1000
        if cores < size[CPU]:
            raise BadInput("cpu, which is what is allocatable, is above vcpus")
        labels = _labels(row, cores // 1000, size)
        if "cpu" not in row:
            return less_overhead(row["name"], labels, size)
        return Machine(row["name"], labels, size, {CPU: cores} if cores != size[CPU] else {})

    def _amount(self, column: str, resource: str, cell: str) -> int:
        cell, of_column = re.sub(" for an? .* burst$", "", cell), self._units[column]
        in_cores = resource == CPU and not (cell.endswith("m") or _CORES.get(of_column))
        number, unit = self._number(column, cell, may_be_thousands=not in_cores)
        unit = unit or of_column or ("gi" if column in ("memory", "disk") else "")
        return amount(resource, number + (_CORES if resource == CPU else _BYTES).get(unit.lower(), unit))

    def _price(self, column: str, cell: str) -> float:
        number, unit = self._number(column, without_currency(cell), may_be_thousands=False)
        unit = re.sub("^(per|/) *", "", unit.lower()) or self._units[column] or "hour"
        if unit not in _HOURS or float(number) > 1e9:
            raise BadInput(f'{column}: "{cell}" is not a price for an hour or a month')
        if _HOURS[unit] == 1:
            return float(number)
        return round(float(self._number(column, without_currency(cell), may_be_thousands=True)[0]) / _HOURS[unit], 6)

    def _number(self, column: str, cell: str, *, may_be_thousands: bool) -> tuple[str, str]:
        """An hourly price or a count of cores such as 1,536 is never meant as thousands."""
        if parts := number_and_unit(cell, self._mark, may_be_thousands=may_be_thousands):
            return parts
        raise BadInput(f'{column}: "{cell}" is not a number')


def _column(heading: str) -> _Column:
    """A unit may stand anywhere in it: "Memory (GiB)", "hourly price", "pricePerHour", "Price, USD/month"."""
    if heading.lower().startswith((_LABEL, _RESOURCE)):
        kind, _, key = heading.partition(":")
        return _Column(f"{kind.lower()}:{key.strip()}")
    spaced = re.sub("(?<=[a-z]{3})(?=[A-Z])", " ", heading).lower()
    words = [word for word in re.findall("[a-z]+", spaced) if word not in _FILLERS]
    if column := _COLUMNS.get("".join(words)):
        return _Column(column)
    for index, unit in reversed(list(enumerate(words))):
        column = _COLUMNS.get("".join(words[:index] + words[index + 1 :]), "")
        if unit in _UNITS.get(column, ()):
            return _Column(column, unit)
    return _Column()


def _labels(row: dict[str, str], cores: int, size: dict[str, int]) -> dict[str, str]:
    labels = ec2_labels(row["name"])
    if labels:
        facts = {"cpu": cores, "gpu-count": size.get(_GPU), "memory": None if "cpu" in row else size[MEMORY] // MIB}
        labels |= {EC2 + key: str(value) for key, value in facts.items() if value}
    labels |= {EC2 + column: row[column] for column in ("category", "generation") if column in row}
    if "arch" in row:
        arch = row["arch"].lower().rpartition(",")[2].strip()  # as in "i386, x86_64"
        labels[ARCH] = ARCHITECTURES.get(arch, arch)
    if "os" in row:
        labels[OS] = row["os"].lower()
    return labels | {column.removeprefix(_LABEL): cell for column, cell in row.items() if column.startswith(_LABEL)}
