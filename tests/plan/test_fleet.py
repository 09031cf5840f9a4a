"""A driver for each GPU, a fleet from a file, and the fewest images that cover it."""

import itertools
import json
import random

import pytest

from imagesmith import api
from imagesmith.plan.grouping import fewest_groups
from tests.certify.records import store_record
from tests.cli_runner import imagesmith
from tests.pick import fleets

CSV = """\
name, compute_cap, driver_version, memory.total [MiB]
NVIDIA A100-SXM4-80GB, 8.0, 535.183.01, 81920 MiB
NVIDIA A100-SXM4-80GB, 8.0, 580.95.05, 81920 MiB

name, driver_version
NVIDIA B200, 580.95.05
"""


def node(name, capacity="8", **labels):
    return {
        "metadata": {"name": name, "labels": {f"nvidia.com/{k}": v for k, v in labels.items()}},
        "status": {"capacity": {"cpu": "64", "nvidia.com/gpu": capacity}},
    }


NODES = [
    node("cpu", "0"),
    node("old", **{"gpu.product": "A100-SXM4-40GB-MIG-1g.5gb", "cuda.driver.major": "535"}),
    node(
        "new",
        **{
            "gpu.compute.major": "10",
            "gpu.compute.minor": "0",
            "cuda.driver-version.full": "580.95.05",
        },
    ),
]


def cudas(**flags):
    plan = api.plan(framework="torch==2.11.0", **flags)
    return {cell.arch: cell.cuda for cell in plan.cells}


def test_each_gpu_gets_what_its_own_driver_runs():
    alone = cudas(arch="A100", driver=535) | cudas(arch="B200", driver=580)
    assert alone["80"].startswith("12.") and alone["100"] == "13.0"
    assert cudas(arch="A100@535,B200@580") == alone
    assert cudas(arch="A100,B200@580", driver=535) == alone
    assert cudas(arch="A100@580,A100@535,B200") == alone


def test_in_a_matrix(matrix):
    path = matrix("frameworks: {torch: 2.11.0}\narch: [A100@535, B200 @ 580]")
    assert [cell.cuda[:2] for cell in api.plan(path).cells] == ["12", "13"]


def test_one_image_for_an_old_driver_and_a_new_gpu():
    plan = api.plan(framework="torch==2.11.0", arch="A100@535,B200@580", combine="arch")
    assert [(cell.image_archs, cell.cuda[:2]) for cell in plan.cells] == [(("80", "100"), "12")] * 2


@pytest.mark.parametrize(
    "flags", [{"arch": "80,90,B200", "driver": 535}, {"arch": "80,90,B200@535"}]
)
def test_a_gpu_that_its_driver_does_not_know_takes_no_other_with_it(flags):
    plan = api.plan(framework="torch", combine="arch", **flags)
    assert [cell.image_archs for cell in plan.cells] == [("80", "90")] * 2
    (out,) = plan.excluded
    assert (out.arch, "predates sm_100" in out.reasons[0].message) == ("100", True)


@pytest.mark.parametrize("arch", ["A100@", "A100@new", "@535", "A100@535@550", "Orin@535"])
def test_a_wrong_driver_is_refused(arch):
    with pytest.raises(api.InputError):
        api.plan(arch=arch)


def test_a_driver_is_refused_where_it_means_nothing(matrix):
    with pytest.raises(api.InputError, match="names a driver"):
        api.plan(matrix("frameworks: torch\narch: 80\nexclude: [{arch: A100@535}]"))
    with pytest.raises(api.InputError, match="names a driver"):
        api.withdraw("app", arch="A100@535")


def test_pick_and_list_hold_a_certificate_against_the_driver(own_record):
    store_record()
    assert api.pick(gpu="H100@580").reference and not api.pick(gpu="H100@535").reference
    assert "--arch 90@535" in api.pick(gpu="H100@535").build
    assert [len(api.list_(arch=f"H100@{driver}").images) for driver in (535, 580)] == [0, 1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [CSV, CSV.replace("\n", "\r\n"), json.dumps({"items": NODES})])
def test_a_fleet_from_a_file(matrix, text, encoding):
    fleet = matrix(text.encode(encoding), "fleet")
    assert cudas(fleet=fleet) == cudas(arch="A100@535,B200@580")


@pytest.mark.parametrize(
    "text",
    [
        "name,Compute Cap,Driver Version\nA100,8.0,535.183.01",
        "NAME;COMPUTE_CAP;DRIVER_VERSION\nA100;8;535,183\n;;\n",
        "GPU Model\tCompute capability\tNVIDIA driver\t\t\nA100\t8,0\t535\t\t",
        'sep=;\nOur fleet, in May;;\n\nName;GPU name;Driver;Notes\nn1;A100;535;"two\nlines; here"',
        'Host,Model,Driver,Notes\nn1,A100,="535.183.01"',
        "name, driver_model.current, power.limit [W], driver_version\nA100, [N/A], 400.00, 535",
    ],
)
def test_a_fleet_as_a_spreadsheet_saves_it(matrix, text):
    assert cudas(fleet=matrix(text, "fleet")) == cudas(arch="A100@535") != cudas(arch="A100")


def test_only_the_cells_that_are_read_need_to_be_text(matrix):
    text = "Standort;name;driver;Gr\u00f6\u00dfe\r\nM\u00fcnchen;A100;535;gro\u00df\r\n"
    assert cudas(fleet=matrix(text.encode("cp1252"), "fleet")) == cudas(arch="A100@535")
    with pytest.raises(api.InputError, match=":2: this is not UTF-8"):
        api.plan(fleet=matrix(text.replace("535", "535\u00fc").encode("cp1252"), "fleet"))


@pytest.mark.parametrize(
    "text",
    [
        "name\nA100",
        "name, driver_version\nA100, [N/A]",
        "name,driver,Count\nA100,N/A,512",
        "name,CUDA cores,Count,power.limit [W]\nA100,6912,12,400.00",
        "name,CUDA compute capability\nA100,8.0",
    ],
)
def test_a_fleet_with_no_driver(matrix, text):
    assert cudas(fleet=matrix(text, "fleet")) == cudas(arch="A100")


def test_a_driver_that_is_not_known_may_follow_a_known_driver(matrix):
    fleet = matrix("name, driver_version\nA100, 535\nH100, [N/A]", "fleet")
    assert cudas(fleet=fleet) == cudas(arch="A100@535,H100")


def test_nodes_get_images_for_their_own_processor(tmp_path):
    def planned(nodes, *flags):
        fleet = fleets.write_nodes(tmp_path, nodes)
        ran = imagesmith("plan", "--framework=torch==2.11.0", "--fleet", fleet, "--json", *flags)
        return [(cell["arch"], cell["platform"]) for cell in ran.json.get("cells", [])], ran.err

    grace = fleets.node("grace", fleets.GH200, "580.95.05")
    a100 = fleets.node("a100", fleets.A100, "580.95.05")
    assert planned([grace])[0] == [("90", "linux/arm64")]
    cells, notices = planned([grace, a100])
    assert cells == [("80", "linux/amd64")] and "leave out grace" in notices
    cells, notices = planned([grace, a100], "--platform=arm64")
    assert cells == [("90", "linux/arm64")] and "leave out a100" in notices
    with pytest.raises(api.InputError, match=r"Every node in .* is linux/arm64"):
        api.plan(fleet=fleets.write_nodes(tmp_path, [grace]), platform="amd64")


def test_init_writes_the_processor(matrix, tmp_path):
    fleet = matrix("name, driver_version\nNVIDIA GH200 480GB, 580", "fleet")
    written = api.init(fleet=fleet, framework="torch==2.11.0", out=tmp_path / "new.yaml")
    assert [cell.platform for cell in api.plan(written.matrix).cells] == ["linux/arm64"]


def test_init_writes_the_fleet(matrix, tmp_path):
    written = api.init(fleet=matrix(CSV, "fleet"), framework="torch", out=tmp_path / "new.yaml")
    assert "arch: [80@535.183.01, 80@580.95.05, 100@580.95.05]" in written.matrix.read_text()


def test_init_chooses_the_fewest_images_for_a_fleet(tmp_path):
    written = api.init(arch="A100,H100", framework="torch==2.11.0", out=tmp_path / "new.yaml")
    assert {cell.image_archs for cell in api.plan(written.matrix).cells} == {("80", "90")}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("NVIDIA A100, 8.0, 535.183.01\n", ":1: no header"),
        ("name, driver_version\nA100, 535\nssh: connection refused\n", ":3: the header has 2"),
        ("name\nVoodoo 3\n", ":2: 'Voodoo 3'"),
        ("name,Installed driver (May)\nA100,535\n", ":2: '535' in the column 'Installed driver"),
        ("name,Treiber\nA100,535.183.01\n", "in the column 'Treiber' looks like a driver"),
        ("name,driver,Driver Version\nA100,535,580\n", "'driver' and 'Driver Version' differ"),
        ("A100,535\nname,driver\nH100,580\n", ":1: no header"),
        ("name,driver\nA100,535\nH100,\n", ":3: the driver is empty"),
        ("name,Pilote\nA100,535\n", ":2: '535' in the column 'Pilote' looks like a driver"),
        ("name;Treiber\nA100;R535\n", "in the column 'Treiber' looks like a driver"),
        ("name,CUDA Version\nA100,12.2\n", ":2: '12.2' in the column 'CUDA Version'"),
        ("name,Notes\nA100,up to CUDA 12\n", "looks like a CUDA version"),
        ("name\n", "lists no GPU"),
        ('{"items": [1]}', "not a list of nodes"),
        ('{"items": ', "not a list of nodes"),
        (json.dumps({"items": [*NODES, node("bare")]}), "which GPUs are in bare"),
    ],
)
def test_a_bad_file(matrix, text, words):
    with pytest.raises(api.InputError, match=words):
        api.plan(fleet=matrix(text, "fleet"))


def test_the_fewest_images():
    fleet = "P100@535,V100@535,A100@535,H100@580,B200@580"
    in_one = api.plan(framework="torch==2.11.0", arch=fleet, combine="arch")
    assert "arch-not-built" in [each.code for each in in_one.cells[0].warnings]
    plan = api.plan(framework="torch==2.11.0", arch=fleet, combine="fewest")
    images = {cell.image_archs for cell in plan.cells}
    assert not plan.excluded and images == {("60", "70", "80", "90"), ("100",)}


def divisions(items):
    if not items:
        yield []
        return
    for rest in divisions(items[1:]):
        yield [(items[0],), *rest]
        for n, group in enumerate(rest):
            yield [*rest[:n], (items[0], *group), *rest[n + 1 :]]


@pytest.mark.parametrize("seed", range(20))
def test_no_division_has_fewer_groups(seed):
    chance, archs = random.Random(seed), list(range(6))
    clashes = {pair for pair in itertools.combinations(archs, 2) if chance.random() < 0.4}

    def can_share(group):
        return not clashes & set(itertools.combinations(sorted(group), 2))

    groups = fewest_groups(archs, can_share)
    assert sorted(itertools.chain(*groups)) == archs and all(map(can_share, groups))
    assert len(groups) == min(len(each) for each in divisions(archs) if all(map(can_share, each)))
