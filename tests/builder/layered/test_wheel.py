"""Wheels become layers that any reader of zstd and tar accepts."""

import csv
import hashlib
import io
import posixpath
import random
import subprocess
import tarfile
import zipfile
from contextlib import closing

import pytest
import zstandard

from imagesmith._util import worker_processes
from imagesmith._util.network import Network
from imagesmith.builder.layered import grouping, wheel
from imagesmith.builder.layered.grouping import Wheel, groups_of, require_no_file_at_a_folder
from imagesmith.builder.layered.gzip_layers import as_gzip
from imagesmith.builder.layered.wheel import InstalledFile
from imagesmith.builder.layered.wheel_layers import WheelLayers
from imagesmith.model.errors import ImagesmithError
from imagesmith.model.platform import AMD64
from imagesmith.oci import pieces
from imagesmith.oci.compression import CHUNK
from imagesmith.oci.pieces import Piece
from imagesmith.resolve.fetch import file_sha256
from imagesmith.resolve.lockfile import LockedFile, Package
from imagesmith.resolve.uv import Target
from imagesmith.resolve.wheel_tags import best_file
from imagesmith.scan import cache
from tests import wheels
from tests.scan.made import library

pytestmark = pytest.mark.usefixtures("own_record")
SITE = "opt/venv/lib/python3/site-packages"


@pytest.fixture
def make(tmp_path):
    def make_wheel(name, files, method=zipfile.ZIP_DEFLATED):
        return wheels.wheel(tmp_path / "wheels", name, "1.0", files, method=method)

    return make_wheel


def package_of(path, sha256=None):
    file = LockedFile(name=path.name, sha256=sha256 or file_sha256(path))
    return Package(name=path.name.split("-")[0], version="1.0", layer="extras", files=[file])


def layers_of(*paths, python="3.12.1", packages=None):
    with closing(WheelLayers(Network(), lambda layer: None)) as maker:
        started = maker.start(
            packages or list(map(package_of, paths)),
            Target(python=python, glibc="2.36"),
            {path.name: path for path in paths},
            print,
        )
        parts = []
        for job in started.values():
            parts += job.result()
        require_no_file_at_a_folder(parts)
        return [maker.layer(group).result() for group in groups_of(parts)]


def layer_of(*paths, **options):
    (layer,) = layers_of(*paths, **options)
    return layer


def members(layer):
    blob = b"".join(layer.chunks())
    if layer.media_type.endswith("gzip"):
        tar = subprocess.run(["gzip", "-d"], input=blob, capture_output=True, check=True).stdout
    else:
        tar = zstandard.ZstdDecompressor().stream_reader(blob, read_across_frames=True).read()
    assert (len(blob), len(tar)) == (layer.size, layer.tar_size)
    assert layer.digest == f"sha256:{hashlib.sha256(blob).hexdigest()}"
    assert layer.diff_id == f"sha256:{hashlib.sha256(tar).hexdigest()}"
    with tarfile.open(fileobj=io.BytesIO(tar)) as archive:
        assert len(set(archive.getnames())) == len(archive.getnames())
        return {m.name: archive.extractfile(m).read() for m in archive if m.isfile()}


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED, zipfile.ZIP_BZIP2])
def test_every_file_arrives_as_it_came(make, method):
    chance = random.Random(method)
    sizes = [0, 1, 511, 512, 513, CHUNK, *(chance.randrange(600_000) for _ in range(4))]
    files = {f"a/{'é' * 40}/{'n' * 90}{n}": chance.randbytes(size) for n, size in enumerate(sizes)}
    found = members(layer_of(make("a", files, method)))
    assert {name: found[f"{SITE}/{name}"] for name in files} == files


def test_a_gzip_copy_holds_the_same_tar(make):
    layer = layer_of(make("a", {"a/data": random.Random(1).randbytes(300_000).hex()}))
    copy = as_gzip(layer, Network())
    assert layer.media_type.endswith("+zstd") and copy.media_type.endswith("+gzip")
    assert members(copy) == members(layer) and copy.diff_id == layer.diff_id
    assert b"".join(copy.tar_chunks()) == b"".join(layer.tar_chunks())


def test_a_huge_file_gets_a_layer_of_its_own(make, monkeypatch):
    monkeypatch.setattr(wheel, "HUGE_FILE", 100_000)
    monkeypatch.setattr(grouping, "LARGE", 50_000)
    huge = random.Random(1).randbytes(100_000)
    path = make("a", {"a/huge.so": huge, "a/small.py": "", "a-1.0.data/data/huge": bytes(100_000)})
    package, layers = package_of(path), layers_of(path)
    alone, others = map(members, layers)
    assert alone == {f"{SITE}/a/huge.so": huge}
    assert {f"{SITE}/a/small.py", "opt/venv/huge"} < others.keys() - alone.keys()
    assert b"a/huge.so," in others[f"{SITE}/a-1.0.dist-info/RECORD"]

    layers[0].pieces[1].path.unlink()
    assert layers_of(path) == layers
    path.unlink()
    assert layers_of(packages=[package]) == layers


def test_worker_processes_give_the_same_layer_and_the_same_errors(make, monkeypatch, tmp_path):
    content = random.Random(1).randbytes(5_000_000)
    good, bad = make("a", {"a/data": content * 2}), make("b", {"b/data": content + b"!"})
    bad.write_bytes(bad.read_bytes().replace(content[100:120], bytes(20)))
    in_threads = layer_of(good)

    monkeypatch.setenv("IMAGESMITH_HOME", str(tmp_path / "another-home"))
    monkeypatch.setattr(worker_processes, "_FEWEST_PROCESSORS", 1)
    monkeypatch.setattr(wheel, "_add_file", None)  # so that only another process can install
    assert layer_of(good) == in_threads
    assert refusal(bad).code == "bad-wheel"


def test_scripts_data_and_the_record(make):
    files = {
        "a-1.0.dist-info/entry_points.txt": "[console_scripts]\nserve = a:main\n",
        "a-1.0.data/scripts/tool": "#!python\nprint(1)\n",
        "a-1.0.data/data/share/a.txt": "shared",
        "a-1.0.data/platlib/b.py": "",
        "a/__pycache__/a.cpython-38.pyc": "stale",
    }
    found = members(layer_of(make("a", files)))
    assert found["opt/venv/bin/tool"] == b"#!/opt/venv/bin/python\nprint(1)\n"
    assert b"from a import main" in found["opt/venv/bin/serve"]
    rows = csv.reader(found[f"{SITE}/a-1.0.dist-info/RECORD"].decode().splitlines())
    listed = {posixpath.normpath(f"{SITE}/{row[0]}") for row in rows}
    assert listed == set(found) >= {"opt/venv/share/a.txt", f"{SITE}/b.py"}
    assert not any("__pycache__" in name for name in found)


def test_a_layer_depends_on_the_python_only_for_headers(make):
    plain, headers = make("a", None), make("b", {"b-1.0.data/headers/b.h": ""})
    assert layer_of(plain, python="3.10.1") == layer_of(plain, python="3.13.1")
    for python in ("3.10", "3.13"):
        found = members(layer_of(headers, python=f"{python}.1"))
        assert f"opt/venv/include/site/python{python}/b/b.h" in found


def test_one_pass_lists_it_for_the_scan_and_the_wheel_is_not_needed_again(make):
    path = make("a", {"a/_C.so": library("80")})
    package, first = package_of(path), layer_of(path)
    assert cache.load(first.diff_id).entries[f"{SITE}/a/_C.so"].binary.code
    path.unlink()
    assert layer_of(packages=[package]) == first


def test_a_file_that_is_the_same_in_two_wheels_is_written_once(make):
    both = [make(name, {"nvidia/__init__.py": "#", f"nvidia/{name}": name}) for name in "ab"]
    found = members(layer_of(*both))
    assert [found[f"{SITE}/nvidia/{name}"] for name in ("__init__.py", "a", "b")] == [
        b"#",
        b"a",
        b"b",
    ]


def test_the_name_with_more_words_or_else_the_later_name_wins_a_path():
    """Whichever layers the owners are in, and with no path twice in a layer."""
    chance = random.Random(0)
    names = ["z", "a-b", "b-a", "a-b-c"]  # from the lowest rank
    for _ in range(200):
        owners = []
        for name in chance.sample(names, chance.randint(1, 4)):
            file = InstalledFile("x", 0o644, 1, chance.randint(0, 2), 0)
            owners.append(Wheel(name, Piece(name, chance.choice([1, grouping.LARGE]), 1), [file]))
        shown = None
        for group in groups_of(owners):
            kept = [wheel.files[0] for wheel in group if not wheel.lost_paths]
            assert len(kept) <= 1
            shown = kept[0] if kept else shown
        assert shown == max(owners, key=lambda wheel: names.index(wheel.name)).files[0]


def refusal(*paths, **options):
    with pytest.raises(ImagesmithError) as raised:
        layer_of(*paths, **options)
    return raised.value.finding


def test_a_path_cannot_be_a_file_and_a_folder(make):
    found = refusal(make("a", {"cv2/x": "one"}), make("b", {"cv2/x/inner": "two"}))
    assert (
        found.code == "file-conflict" and f"a has a file at /{SITE}/cv2/x, and b" in found.message
    )


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("../evil", "", "leaves its folder"),
        ("/etc/passwd", "", "leaves its folder"),
        ("a-1.0.data/data/../../x", "", "leaves its folder"),
        (
            "a-1.0.dist-info/entry_points.txt",
            "[console_scripts]\n../x = a:b\n",
            "leaves its folder",
        ),
        ("a-1.0.dist-info/entry_points.txt", "[console_scripts]\nx = ?\n", "entry point"),
        (".wh.torch", "", "would remove a file"),
        ("a-1.0.data/odd/x", "", "valid .data"),
        ("a-1.0.data", "", "valid .data"),
        ("./a-1.0.data/data/x", "", "valid .data"),
    ],
)
def test_a_wheel_that_breaks_the_rules(make, name, content, said):
    found = refusal(make("a", {name: content}))
    assert found.code == "bad-wheel" and said in found.message


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED])
@pytest.mark.parametrize("field", [16, 24], ids=["crc", "size"])
def test_a_wrong_checksum_or_size_gives_no_layer(make, method, field):
    good, path = make("a", None), make("b", {"b/data": "content" * 9}, method)
    data = bytearray(path.read_bytes())
    data[data.index(b"PK\1\2") + field] ^= 1
    path.write_bytes(data)
    for _ in range(2):
        found = refusal(good, path)
        assert found.code == "bad-wheel" and found.message.startswith("The wheel b")


def test_a_wrong_hash_gives_no_layer(make):
    path = make("a", None)
    assert refusal(path, packages=[package_of(path, "0" * 64)]).code == "hash-mismatch"


def test_a_piece_that_was_cut_short_or_spoiled_is_not_trusted(make):
    path = make("a", None)
    first = layer_of(path)
    whole, file = members(first), first.pieces[1].path
    file.write_bytes(file.read_bytes()[:-1])
    assert not first.is_whole() and members(layer_of(path)) == whole
    file.write_bytes(file.read_bytes()[::-1])
    with pytest.raises(ImagesmithError, match="was damaged"):
        list(first.chunks())
    assert members(layer_of(path)) == whole


def test_an_interrupted_piece_is_not_kept():
    def interrupted(tar):
        tar.write(b"half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pieces.piece_for("key", interrupted)
    assert pieces.piece_for("key", lambda tar: tar.write(b"whole"))[0].tar_size == 5


def test_the_most_exact_wheel_is_taken():
    def best(*tags):
        files = [LockedFile(name=f"a-1-{tag}.whl", sha256="0" * 64) for tag in tags]
        package = Package(name="a", version="1", layer="extras", files=files)
        return best_file(package.files, "3.12", "2.31", AMD64).name[4:-4]

    old, new = "cp312-cp312-manylinux2014_x86_64", "cp312-cp312-manylinux_2_28_x86_64"
    assert best("py3-none-any", "cp39-abi3-manylinux_2_28_x86_64", old) == old
    assert best(old, new, "cp312-cp312-manylinux_2_34_x86_64") == new
    assert best("1-py3-none-any", "2-py3-none-any") == "2-py3-none-any"


def test_groups_are_few_and_stable():
    def sized(name, size):
        return Wheel(name, Piece(name, size, size), ())

    small = [sized(f"small{number}", 1_000_000) for number in range(300)]
    large = [sized(f"large{number}", grouping.LARGE + number) for number in range(12)]
    groups = groups_of(small + large)
    assert sorted(groups[:12], key=lambda group: group[0].piece.size) == [[w] for w in large]
    assert len(groups) == 16
    with_one_more = groups_of([sized("new", 1), *large, *small])
    assert len([group for group in with_one_more if group not in groups]) == 1
    assert len(groups_of([sized(str(n), 10**9) for n in range(200)])) == grouping.MOST_LARGE + 4


@pytest.mark.parametrize("folder", ["MyPkg-1.0.data", "mypkg-1.0.data"])
def test_the_data_folder_may_be_spelled_otherwise(make, folder):
    installed = members(layer_of(make("mypkg", {f"{folder}/purelib/mypkg/core.py": "A = 1"})))
    assert installed[f"{SITE}/mypkg/core.py"] == b"A = 1"
