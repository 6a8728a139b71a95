"""`berth catalog`."""

from __future__ import annotations

import codecs
import sys
from pathlib import Path

import click
import msgspec
import yaml

from berth.cli.text import warn
from berth.estimator.catalog.from_aws import read_aws
from berth.estimator.catalog.from_csv import read_csv
from berth.estimator.catalog.machines import Listing, manifests
from berth.estimator.catalog.prices import Rates
from berth.model.errors import BadInput
from berth.model.files import file_error


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, type=click.Path(allow_dash=True))
@click.option(
    "-f", "--filename", "more_paths", multiple=True, metavar="FILE", help="A further file; - is standard input."
)
@click.option("--zone", "zones", multiple=True, metavar="ZONE", help="Offer the types only in these zones.")
@click.option("--price", metavar="cpu=X,memory=X,gpu=X", help="Hourly rates for types with no listed price.")
@click.option("-o", "--output", type=click.Choice(["yaml", "json"]), default="yaml", help="The format.")
def catalog(
    paths: tuple[str, ...], more_paths: tuple[str, ...], zones: tuple[str, ...], price: str | None, output: str
) -> None:
    """Print InstanceTypes, made from CSV files or from what the AWS CLI prints for types, zones and prices.

    \b
    berth catalog examples/machines.csv > types.yaml
    berth catalog types.json prices.json spot.json --zone us-east-1a,us-east-1b | kubectl apply -f -
    """
    if not paths + more_paths:
        raise click.UsageError("name a CSV file, or the JSON files from the AWS CLI")
    listing = Listing()
    for path in paths + more_paths:
        _read(path, listing)
    named_zones = [zone.strip() for listed in zones for zone in listed.split(",") if zone.strip()]
    made = manifests(listing, named_zones, None if price is None else Rates.parse(price))
    if output == "json":
        sys.stdout.buffer.write(msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": made}) + b"\n")
    else:
        yaml.dump_all(made, sys.stdout, yaml.CSafeDumper, sort_keys=False, default_flow_style=None, width=120)
    warn(listing.warnings)


def _read(path: str, listing: Listing) -> None:
    """The content decides the format. Excel and PowerShell may write UTF-16."""
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            data = data.decode("utf-16", errors="replace").encode()
        data = data.removeprefix(codecs.BOM_UTF8)
        read = read_aws if data.lstrip().startswith((b"{", b"[")) else read_csv
        read(data, listing)
    except OSError as error:
        raise file_error(error, path) from None
    except BadInput as error:
        raise error.within(path) from None
