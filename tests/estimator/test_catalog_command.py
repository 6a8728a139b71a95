import json

import pytest
import yaml
from click.testing import CliRunner

from berth.cli import berth
from berth.model.instance_types import INSTANCE_TYPE, Offering
from berth.model.well_known import ARCH
from tests.support.objects import parse

EC2 = "karpenter.k8s.aws/instance-"
MIB = 2**20


@pytest.fixture
def run(tmp_path):
    def run(*contents, flags=()):
        paths = [tmp_path / f"file{index}" for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            text = json.dumps(content) if isinstance(content, dict) else content
            path.write_bytes(text.encode() if isinstance(text, str) else text)
        return CliRunner().invoke(berth, ["catalog", *map(str, paths), *flags])

    return run


def types(result):
    assert result.exit_code == 0, result.output
    return {made.name: made for made in map(parse, yaml.safe_load_all(result.stdout))}


@pytest.mark.parametrize(
    "content",
    [
        "name,cpu,memory,price\nbig,64,1024Gi,1.536\n",
        '\ufeffName,CPU,Memory (GiB),Price per hour,\r\nbig,64,"1,024",$1.536,\r\n,,,,\r\n',
        "Name;CPU;Memory;Price\rbig;64;1.024;1,536 €\r".encode("cp1252"),
        "sep=;\nname;cpu;memory;price\nbig;64000m;1 024 GB;1.536\n",
        "Instance type\tCPUs\tMemory MiB\tOn Demand\nbig\t64 vCPUs\t1048576\t$1.5360 hourly\n".encode("utf-16"),
        'name,cpu,memory,price\n big ,64.0,1 TiB,"1,536"',
        "Prices, 2026\n\nName;CPU (cores);RAM [TB];Price (CHF/hour)\nbig;64;1;CHF 1,536\n",
        'name,cpu (m),memory (Mi),"Price, USD per month"\nbig,"64,000","1,048,576","$1,121.28"\n',
        "Name,API Name,cpu,memoryGiB,pricePerHour\nA Big One,big,64,1024,1.536 USD per Hour\n",
        "name\tcpu\tmemory\tprice\tspot\nbig\t64,000\t1.024\t1,5360 zł\t$ -\nname\tcpu\tmemory\tprice\tspot\n",
        "name;cpu;memory;hourly price\nbig;64.0;1,024;₹1.536\n",
    ],
)
def test_a_csv_file_as_spreadsheets_save_it(run, content):
    made = types(run(content))["big"]
    assert (made.allocatable, made.offerings) == ({"cpu": 64_000, "memory": 2**40, "pods": 110}, (Offering(1.536),))


def test_every_column(run):
    result = run(
        "name,vcpus,cpu,memory,pods,gpus,arch,zone,price,spot price,label:tier,resource:example.com/fpga,notes\n"
        "Standard_NC4,4,3860m,26Gi,30,1,x86_64,1 2,0.5,0.2,gold,2,new\n"
        "Standard_NC4,4,3860m,26Gi,30,1,x86_64,3,0.6,,gold,2,\n"
    )
    made = types(result)["standard-nc4"]
    assert made.labels == {INSTANCE_TYPE: "Standard_NC4", ARCH: "amd64", "tier": "gold"}
    devices = {"nvidia.com/gpu": 1, "example.com/fpga": 2}
    assert (made.allocatable, made.capacity) == (
        {"cpu": 3860, "memory": 26 * 2**30, "pods": 30, **devices},
        {"cpu": 4000},
    )
    spot = {Offering(0.2, zone, "spot") for zone in "12"}
    assert set(made.offerings) == {Offering(0.5, "1"), Offering(0.5, "2"), Offering(0.6, "3"), *spot}
    assert "these columns are not read: notes" in result.stderr


def test_the_smallest_real_machine_is_no_mistake(run):
    assert types(run("name,cpu,memory\nt4g.nano,1930m,15Mi\n"))["t4g.nano"].allocatable["memory"] == 15 * MIB


def test_an_ec2_name_gets_the_labels_that_its_row_shows(run):
    labels = types(run("name,vcpus,memory,gpus\ng5.xlarge,4,16,1\n"))["g5.xlarge"].labels
    assert [labels[EC2 + key] for key in ("cpu", "memory", "gpu-count")] == ["4", "16384", "1"]


def test_types_without_a_price(run):
    table = "name,cpu,memory,price\na,2,4,0.5\nb,2,4,\n"
    assert list(types(run(table))) == ["a"]
    assert "such as b, have no price" in run(table).stderr
    assert types(run(table, flags=["--price", "cpu=1,memory=0.5", "--zone", "z"]))["b"].offerings == (Offering(4, "z"),)
    assert "the default rates" in run("name,cpu,memory\na,2,4\n").stderr


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("", "there is no instance type"),
        ("a,2,4,0.5\n", "line 1: there is no column name"),
        ("name,cpu,memory,price\n\na,2,4,0,5\n", "line 3: it has 5 cells for 4 columns"),
        ("name,cpu,memory,price\na,two,4,1\n", 'line 2: cpu: "two" is not a number'),
        ("name,cpu,memory,price\na,2,4,-1\n", 'price: "-1" is not a number'),
        ("name,cpu,memory,price\na,2,4,70 a week\n", "is not a price for an hour"),
        ("name,cpu,memory,price\na,2,8192,1\n", "a would have 8Ti of memory for 2 CPUs: give the unit"),
        ("name,vcpus,memory,price\nnano,2,0.5,1\n", "such as nano, have no memory beyond the overhead"),
        ("name,cpu,memory,price\na,2,8192m,1\n", "give the unit"),
        ("name,cpu,memory,price\na,2,,1\n", "memory is empty"),
        ("name,cpu,memory,price\na,2,4,1\na,2,4,2\n", "a has two on-demand prices: 1 and 2"),
        ("name,cpu,memory,price\na,2,4,1\na,4,4,1\n", "a is there twice"),
        ("name,cpu,memory,price\na_1,2,4,1\nA-1,4,4,1\n", "would both be named a-1"),
        ("name,cpu,memory\nmy type,2,4\n", '"my type" cannot be the value of the label'),
        ('name,cpu,memory\n"a,2,4\n', "unexpected end of data"),
        (b"PK\x03\x04", "save it as CSV"),
        ("[]", "without --query"),
        ({"Reservations": []}, "it has none of InstanceTypes"),
        ({"InstanceTypes": [{"InstanceType": "a"}]}, "missing required field `VCpuInfo`"),
    ],
)
def test_bad_input_is_named_and_prints_no_type(run, content, problem):
    result = run(content)
    assert (result.exit_code, result.stdout) == (2, "")
    assert problem in result.stderr


def described(name, cores, mebibytes, interfaces, addresses, arch="x86_64", **more):
    return {
        "InstanceType": name,
        "ProcessorInfo": {"SupportedArchitectures": [arch]},
        "VCpuInfo": {"DefaultVCpus": cores},
        "MemoryInfo": {"SizeInMiB": mebibytes},
        "NetworkInfo": {"MaximumNetworkInterfaces": interfaces, "Ipv4AddressesPerInterface": addresses},
        **more,
    }


def product(name, price, **attributes):
    plain = {"instanceType": name, "operatingSystem": "Linux", "tenancy": "Shared", "regionCode": "r"}
    terms = {"OnDemand": {"a": {"priceDimensions": {"b": {"unit": "Hrs", "pricePerUnit": {"USD": price}}}}}}
    return json.dumps({"product": {"attributes": plain | attributes}, "terms": terms})


T4 = {"Gpus": [{"Name": "T4", "Manufacturer": "NVIDIA", "Count": 1, "MemoryInfo": {"SizeInMiB": 16384}}]}
DESCRIBED = {
    "InstanceTypes": [
        described("m6a.xlarge", 4, 16384, 4, 15),
        described("a1.large", 2, 4096, 3, 10, "arm64"),
        described("g4dn.xlarge", 4, 16384, 3, 10, GpuInfo=T4),
        described("mac2.metal", 8, 16384, 8, 30, "arm64_mac"),
    ]
}


def test_types_from_aws_offer_what_their_nodes_do_on_eks(run):
    made = types(run(DESCRIBED))
    assert made.keys() == {"m6a.xlarge", "a1.large", "g4dn.xlarge"}
    assert made["m6a.xlarge"].allocatable == {"cpu": 3920, "memory": 14162 * MIB, "pods": 58}
    assert made["a1.large"].allocatable == {"cpu": 1930, "memory": 3055 * MIB, "pods": 29}
    gpu = made["g4dn.xlarge"]
    labels = [gpu.labels[EC2 + key] for key in ("category", "generation", "family", "cpu", "gpu-name")]
    assert (labels, gpu.allocatable["nvidia.com/gpu"]) == (["g", "4", "g4dn", "4", "t4"], 1)


def test_prices_from_aws_are_plain_linuxs_and_the_latest(run):
    name = "m6a.xlarge"
    others = [product(name, "0.9", operatingSystem="Windows"), product(name, "0.0", capacitystatus="AllocatedHost")]
    history = [
        {"InstanceType": name, "AvailabilityZone": zone, "SpotPrice": price, "Timestamp": f"2026-01-0{day}T00:00:00Z"}
        for zone, price, day in [("ra", "0.07", 2), ("ra", "0.06", 1), ("rc", "0.05", 1)]
    ]
    places = [{"InstanceType": name, "Location": zone} for zone in ("ra", "rb", "rc")]
    files = {"PriceList": [*others, product(name, "0.1728")]}, {"SpotPriceHistory": history}, DESCRIBED
    made = types(run(*files, {"InstanceTypeOfferings": places}, flags=["--zone", "ra,rb,rd"]))
    assert made[name].offerings == (Offering(0.1728, "ra"), Offering(0.07, "ra", "spot"), Offering(0.1728, "rb"))
    two_regions = {"PriceList": [product(name, "1"), product(name, "2", regionCode="s")]}
    assert "several regions" in run(DESCRIBED, two_regions).stderr
    assert "describe-instance-types" in run(files[0]).stderr
