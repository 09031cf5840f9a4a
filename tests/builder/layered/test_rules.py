"""The layer builder's pure rules, and its progress."""

import subprocess
from pathlib import Path

import pytest

from imagesmith._util.meter import Meter
from imagesmith.builder import steps
from imagesmith.builder.build_progress import BuildProgress
from imagesmith.builder.layered import host_steps, loader_cache
from imagesmith.builder.layered.changes import Changes
from imagesmith.builder.layered.files import Files, Node
from imagesmith.builder.layered.image_config import ImageConfig
from imagesmith.model.errors import HostError
from imagesmith.model.platform import AMD64
from tests.cli_runner import imagesmith

FILE, FOLDER = Node("file", 0o644, 0, 0), Node("folder", 0o755, 0, 0)


def link(target):
    return Node("link", 0o777, 0, 0, target)


def text(content):
    return FILE._replace(note=content)


def test_layers_remove_and_replace():
    files = Files(dict.fromkeys("abc", FOLDER) | dict.fromkeys(["a/x", "b/x", "c/x", "ab"], FILE))
    files.apply({".wh.a": FILE, "b/new": FILE, "b/.wh..wh..opq": FILE, "c": link("b")})
    assert sorted(files.nodes) == ["ab", "b", "b/new", "c"]
    assert files.resolve("/c/../c/new") == "b/new"


def test_a_change_follows_links_and_keeps_its_folders_as_they_are():
    sticky = Node("folder", 0o1777, 0, 0)
    changes = Changes(Files({"tmp": sticky, "run": link("/tmp"), "loop": link("loop"), "f": FILE}))
    changes.write("/run/new/a", b"", owner=(5, 6))
    assert changes.files.nodes["tmp"] == sticky
    assert changes.files.nodes["tmp/new"] == Node("folder", 0o755, 5, 6)
    for path in ("/f/a", "/tmp", "/tmp/.wh.new"):
        with pytest.raises(HostError):
            changes.write(path, b"")
    assert changes.files.resolve("loop") == "loop"


@pytest.mark.parametrize(
    ("account", "line", "owner"),
    [
        ("1000", "", (1000, 1000)),
        ("1234:50", "app1234:x:1234:1234::/home/app1234:/bin/sh\n", (1234, 50)),
        ("serve:team", "serve:x:1001:1001::/home/serve:/bin/sh\n", (1001, 1002)),
    ],
)
def test_users(account, line, owner):
    users = "app:x:1000:1000::/home/app:/bin/sh\n"
    changes = Changes(Files({"etc/passwd": text(users), "etc/group": text("app:x:1000:\n")}))
    host_steps.add_user(changes, account, "/srv/app")
    assert changes.files.note("etc/passwd") == users + line
    assert host_steps.owner_of(changes.files, account) == owner
    assert (changes.files.nodes["srv"].uid, changes.files.nodes["srv/app"].uid) == (0, owner[0])


def test_the_hosts_ldconfig_reads_a_cache_that_is_written_again(tmp_path):
    def listed(path):
        printed = subprocess.check_output(["/sbin/ldconfig", "-p", "-C", path], text=True)
        return [line for line in printed.splitlines() if "=>" in line and "hwcap" not in line]

    libraries = loader_cache.read_cache(Path("/etc/ld.so.cache").read_bytes())
    (tmp_path / "cache").write_bytes(
        loader_cache.write_cache(sorted(libraries, key=lambda e: e.name))
    )
    assert listed(tmp_path / "cache") == listed("/etc/ld.so.cache")


def test_the_bases_cuda_stays_ahead_of_the_wheels_if_its_settings_come_first():
    held = [loader_cache.Library("libx.so.1", f"/{at}/libx.so.1", 0x303) for at in ("usr", "cuda")]
    files = Files(
        {
            loader_cache.CACHE: text(loader_cache.write_cache(held).decode("latin-1")),
            "etc/ld.so.conf.d/000_cuda.conf": text("/cuda\n"),
            "etc/ld.so.conf.d/libc.conf": text("/usr\n"),
        }
    )
    written = loader_cache.with_wheels(files, {"wheel/libx.so.1.2": "libx.so.1"}, AMD64)
    paths = [each.path for each in loader_cache.read_cache(written)]
    assert paths == ["/cuda/libx.so.1", "/wheel/libx.so.1", "/usr/libx.so.1"]


def test_an_entrypoint_drops_the_bases_command():
    base = {"config": {"Cmd": ["bash"], "Hostname": "x"}, "rootfs": {"diff_ids": []}}
    config = ImageConfig(base, "base")
    config.apply(steps.SetEntrypoint(["serve"]))
    written = config.as_bytes([])
    assert b"serve" in written and b"bash" not in written and b"Hostname" not in written


def test_a_meter_gives_bytes_rate_and_time_left():
    said, now = [], [0.0]
    meter = Meter("downloading", said.append, lambda: now[0])
    meter.expect(1_000_000_000)
    now[0] = 2
    meter.advance("torch", 200_000_000)
    meter.advance("torch", 1)
    assert said == ["downloading torch: 200.0 MB of 1.0 GB, 100.0 MB/s, 8 s left"]


def test_the_builders_own_lines_are_not_shown():
    said = []
    progress = BuildProgress(said.append, is_user_dockerfile=False)
    for line in (
        "--> 8acc7d7e3049",
        "#7 sha256:0c1a2b",
        "#9 [cuda 2/2] RUN --mount=type=tmpfs sh /run/tools/install-wheels /run/cuda.txt",
        "[4/5] STEP 2/3: RUN sh /run/scripts/install-debs g++",
        "#6 3.1 Setting up g++-12:amd64 (12.2.0-14) ...",
        "#12 [stage-5 4/4] RUN make test",
        "#14 exporting layers",
    ):
        progress.read(line)
    assert said == [
        "installing the CUDA libraries",
        "installing system packages",
        "installing g++-12",
        "running make test",
        "writing the image",
    ]


@pytest.mark.usefixtures("own_record")
@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--push", "team/app"], "not the name of a repository"),
        (["--push", ""], "--push is empty"),
        (["--no-certify", "--on", "a"], "rules that out"),
        (["--builder", "layers", "--cache-to", "localhost/c"], "takes no --cache-from"),
    ],
)
def test_flags_that_do_not_fit(flags, said):
    ran = imagesmith("build", "--arch", 80, *flags)
    assert ran.code == 2 and said in ran.err
