"""What the AWS CLI prints for EC2's instance types, their zones, and their prices on demand and as spot."""

from __future__ import annotations

import math
from typing import Any

import msgspec
from msgspec import Struct, field

from berth.estimator.catalog.machines import ARCHITECTURES, EC2, MIB, Listing, Machine, ec2_labels, less_overhead
from berth.model.errors import BadInput
from berth.model.pod import CPU, MEMORY, PODS
from berth.model.well_known import ARCH

_GPU_RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu", "habana": "habana.ai/gaudi"}
# The price list has many products for one type. This one is plain Linux on shared hardware.
_PLAIN_PRODUCT = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
    "licenseModel": "No License required",
}


class _Aws(Struct, rename="pascal"):
    pass


class _Cpus(_Aws):
    default_v_cpus: int


class _Memory(_Aws):
    size: int = field(name="SizeInMiB")


class _Processor(_Aws):
    supported_architectures: list[str] = []
    manufacturer: str = ""


class _Card(_Aws):
    maximum_network_interfaces: int


class _Network(_Aws):
    maximum_network_interfaces: int = 0
    ipv4_addresses_per_interface: int = 0
    network_cards: list[_Card] = []  # pods get addresses only from the first


class _Device(_Aws):
    count: int = 0
    name: str = ""
    manufacturer: str = ""
    memory_info: _Memory | None = None


class _Gpus(_Aws):
    gpus: list[_Device] = []


class _Neurons(_Aws):
    neuron_devices: list[_Device] = []


class _Disks(_Aws):
    size: int = field(name="TotalSizeInGB", default=0)
    nvme_support: str = "unsupported"


class _Type(_Aws):
    instance_type: str
    v_cpu_info: _Cpus
    memory_info: _Memory
    hypervisor: str = ""
    processor_info: _Processor = field(default_factory=_Processor)
    network_info: _Network = field(default_factory=_Network)
    gpu_info: _Gpus = field(default_factory=_Gpus)
    neuron_info: _Neurons = field(default_factory=_Neurons)
    instance_storage_info: _Disks = field(default_factory=_Disks)


class _Location(_Aws):
    instance_type: str
    location: str
    location_type: str = "availability-zone"


class _SpotPrice(_Aws):
    instance_type: str
    availability_zone: str
    spot_price: str
    product_description: str = "Linux/UNIX"
    timestamp: str = ""


class _Output(_Aws):
    instance_types: list[_Type] | None = None
    instance_type_offerings: list[_Location] | None = None
    spot_price_history: list[_SpotPrice] | None = None
    price_list: list[str | dict[str, Any]] | None = None  # the CLI prints each product as a string of JSON
    next_token: str | None = None


class _Dimension(Struct, rename="camel"):
    price_per_unit: dict[str, str]
    unit: str = "Hrs"


class _Term(Struct, rename="camel"):
    price_dimensions: dict[str, _Dimension]


class _Terms(_Aws):
    on_demand: dict[str, _Term] = {}


class _Described(Struct):
    attributes: dict[str, str] = {}


class _Product(Struct):
    product: _Described
    terms: _Terms = field(default_factory=_Terms)


def read_aws(data: bytes, listing: Listing) -> None:
    try:
        output = msgspec.json.decode(data, type=_Output)
        products = [
            msgspec.json.decode(entry, type=_Product) if isinstance(entry, str) else msgspec.convert(entry, _Product)
            for entry in output.price_list or ()
        ]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"this is not what the AWS CLI prints without --query: {error}") from None
    if output == _Output():
        raise BadInput("it has none of InstanceTypes, InstanceTypeOfferings, PriceList and SpotPriceHistory")
    if output.next_token:
        listing.warnings.append("a file has a NextToken, so it is only one page of the answer")
    for described in output.instance_types or ():
        if machine := _machine(described):
            listing.add(machine)
    for place in output.instance_type_offerings or ():
        if place.location_type != "availability-zone":
            raise BadInput("ask for the offerings with --location-type availability-zone")
        listing.zones.setdefault(place.instance_type, set()).add(place.location)
    _add_on_demand_prices(products, listing)
    latest = {
        (spot.instance_type, spot.availability_zone): spot.spot_price
        for spot in sorted(output.spot_price_history or (), key=lambda spot: spot.timestamp)
        if spot.product_description.startswith("Linux/UNIX")
    }
    for (name, zone), price in latest.items():
        listing.add_price(name, zone, "spot", _price(name, price))


def _machine(described: _Type) -> Machine | None:
    """None for one that runs no Linux node, such as a Mac."""
    listed = (ARCHITECTURES.get(name, name) for name in described.processor_info.supported_architectures or ["amd64"])
    if not (arch := next((name for name in listed if name in ("amd64", "arm64")), None)):
        return None
    cores, network, disks = described.v_cpu_info.default_v_cpus, described.network_info, described.instance_storage_info
    size = {CPU: cores * 1000, MEMORY: described.memory_info.size * MIB}
    if interfaces := (network.network_cards[0] if network.network_cards else network).maximum_network_interfaces:
        size[PODS] = interfaces * (network.ipv4_addresses_per_interface - 1) + 2
    facts: dict[str, object] = {
        "cpu": cores,
        "cpu-manufacturer": described.processor_info.manufacturer,
        "memory": described.memory_info.size,
        "hypervisor": described.hypervisor,
        "local-nvme": disks.size if disks.nvme_support != "unsupported" else 0,
    }
    for gpu in described.gpu_info.gpus[:1]:
        facts |= {"gpu-name": gpu.name, "gpu-manufacturer": gpu.manufacturer, "gpu-count": gpu.count}
        facts["gpu-memory"] = gpu.memory_info.size if gpu.memory_info else 0
        if gpu.count and (resource := _GPU_RESOURCES.get(gpu.manufacturer.lower())):
            size[resource] = gpu.count
    for neuron in described.neuron_info.neuron_devices[:1]:
        facts |= {"accelerator-name": neuron.name, "accelerator-manufacturer": "aws", "accelerator-count": neuron.count}
        size["aws.amazon.com/neuron"] = neuron.count
    labels = {EC2 + key: str(value).lower().replace(" ", "-") for key, value in facts.items() if value}
    return less_overhead(described.instance_type, {ARCH: arch} | ec2_labels(described.instance_type) | labels, size)


def _add_on_demand_prices(products: list[_Product], listing: Listing) -> None:
    plain = [
        product
        for product in products
        if "instanceType" in (attributes := product.product.attributes)
        and all(attributes.get(key, value) == value for key, value in _PLAIN_PRODUCT.items())
    ]
    regions = sorted({product.product.attributes.get("regionCode", "") for product in plain})
    if len(regions) > 1:
        raise BadInput(
            f"it has the prices of several regions, such as {regions[0]} and {regions[1]}: filter by regionCode"
        )
    if products and not plain:
        raise BadInput("none of its prices is for Linux on shared hardware")
    for product in plain:
        name = product.product.attributes["instanceType"]
        for term in product.terms.on_demand.values():
            for dimension in term.price_dimensions.values():
                price = _price(name, next(iter(dimension.price_per_unit.values()), "0"))
                if price and dimension.unit == "Hrs":  # 0 stands for a type that is not sold this way
                    listing.add_price(name, "", "on-demand", price)


def _price(name: str, text: str) -> float:
    try:
        price = float(text)
    except ValueError:
        price = math.nan
    if not 0 <= price <= 1e9:
        raise BadInput(f'the price of {name}, "{text}", is not a number')
    return price
