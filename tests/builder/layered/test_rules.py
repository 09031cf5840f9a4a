"""The layer builder's pure rules, and its progress."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from imagesmith._util.meter import Meter
from imagesmith._util.worker_processes import processor_count
from imagesmith.builder import steps
from imagesmith.builder.build_progress import BuildProgress
from imagesmith.builder.layered import host_steps, loader_cache
from imagesmith.builder.layered.bytecode import Compiler, Python, Source, compile_on_host
from imagesmith.builder.layered.changes import Changes
from imagesmith.builder.layered.files import Files, Node
from imagesmith.builder.layered.image_config import ImageConfig
from imagesmith.model.errors import HostError
from imagesmith.model.platform import AMD64
from imagesmith.oci import compression
from imagesmith.oci.tar_writer import TarWriter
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


def test_small_batches_share_a_start_of_python_and_get_the_same_bytecode():
    starts, release = [], threading.Event()

    def compile_batch(batch):
        starts.append(batch)
        release.wait()
        return compile_on_host([sys.executable], Path(sys.base_prefix), batch)

    python = Python("key", "3.11", compile_batch)

    def compiled(compiler, number):
        output = []
        tar = TarWriter(output.append, compression.zstd())
        sources = [
            Source(f"m{number}.py", b"word = 'w%d', 'shared'" % number),
            Source("2.py", b"`"),
        ]
        (file,) = compiler.write_bytecode(tar, sources, python, lambda size: None)
        return file

    with closing(Compiler()) as compiler, ThreadPoolExecutor(100) as pool:
        jobs = [pool.submit(compiled, compiler, number) for number in range(100)]
        while len(compiler._batch_jobs._futures) < 100:
            time.sleep(0.01)
        release.set()
        together = [job.result() for job in jobs]
        assert len(starts) <= 2 * processor_count()
        assert [compiled(compiler, number) for number in (0, 99)] == [together[0], together[99]]
