"""What counts as compiled, which files of a warming run are kept, and how they come back."""

import base64
import io
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

from imagesmith.builder.warm_layer import warm_layer
from imagesmith.compat.tables import bundled
from imagesmith.runners.suite_files import Harvest
from imagesmith.suite import bytecode, warm_hook
from imagesmith.suite.caches import Warming, compiled_since, folders_for_checks
from tests.wheels import write_files


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(warm_hook, "FOLDER_PREFIX", str(tmp_path / "tmp/warm-"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))


def warmed(tmp_path, folder):
    """Returns the names of the files that are kept, and the folders that keep theirs in place."""
    image_env = {"TRITON_CACHE_DIR": str(folder)}
    program_folders = [str(tmp_path / "srv/app"), str(tmp_path / "home")]
    root = str(tmp_path / "tmp/warm-1")
    warming = Warming(bundled("caches"), root, image_env, program_folders)
    variables = image_env | warming.prepare("/nowhere/libcuda.so.1")
    write_files(tmp_path / variables["TRITON_CACHE_DIR"], {"new.cubin": ""})
    if variables["TRITON_CACHE_DIR"] != str(folder):
        write_files(folder, {"results.csv": ""})
    pieces = warming.pieces(time.time() - 60, {})
    archive = io.BytesIO(b"".join(map(base64.b64decode, pieces)))
    with tarfile.open(fileobj=archive) as tar:
        return [name.rpartition("/")[2] for name in tar.getnames()], warming.kept_in_place


@pytest.mark.parametrize("name", ["tmp", "srv/app", "srv", "home"])
def test_a_folder_that_a_cache_shares_with_the_program_is_not_kept(tmp_path, name):
    folder = write_files(tmp_path / name, {"extension.so": ""})
    assert warmed(tmp_path, folder) == (["new.cubin"], {})


def test_a_folder_with_nothing_compiled_is_not_kept(tmp_path):
    folder = write_files(tmp_path / "data", {"table.csv": ""})
    assert warmed(tmp_path, folder) == (["new.cubin"], {})


def test_a_filled_cache_gets_its_new_files_in_place(tmp_path):
    folder = write_files(tmp_path / "home/cache", {"key/old.cubin": ""})
    names, kept_in_place = warmed(tmp_path, folder)
    assert "new.cubin" in names and kept_in_place == {"Triton": str(folder)}


def write_at(folder, times):
    write_files(folder, {name: f"# {name}" for name in times})
    for name, seconds in times.items():
        os.utime(folder / name, (seconds, seconds))


def test_one_long_compilation_counts_in_full(tmp_path):
    times = {"import.log": 100, "op/build.ninja": 130, "op/op.o": 190, "op/op.so": 191}
    write_at(tmp_path / ".cache/flashinfer", {**times, "old/op.so": 50})
    compiled = compiled_since(100, bundled("caches"), {"HOME": str(tmp_path)}, [])
    assert compiled["FlashInfer"] == {"files": 2, "seconds": 61}


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("vLLM", ".cache/vllm/torch_compile_cache/torch_aot_compile/1f/rank_0_0/model"),
        ("Humming", ".humming/cache/launcher/py312_torch211_stable/79eb/launcher.o"),
        ("Numba", "app/kernels/__pycache__/blur.blur-7.py312.1.nbc"),
    ],
)
def test_a_cache_is_named_by_the_files_that_it_really_writes(tmp_path, name, path):
    write_at(tmp_path, {path: 100})
    env = {"HOME": str(tmp_path)}
    assert name in compiled_since(100, bundled("caches"), env, [str(tmp_path / "app")])


def test_a_kernel_that_a_hit_writes_under_its_full_name_was_not_compiled(tmp_path):
    env = {"HOME": str(tmp_path)}
    folder = tmp_path / ".triton/cache/key"
    write_at(folder, {"fused.cubin": 50})
    shutil.copy(folder / "fused.cubin", folder / "fused_softmax.cubin")
    assert "Triton" not in compiled_since(100, bundled("caches"), env, [])
    write_at(folder, {"other.cubin": 150})
    assert compiled_since(100, bundled("caches"), env, [])["Triton"]["files"] == 1


def test_checks_fill_no_empty_cache_of_a_workload(tmp_path):
    write_files(tmp_path, {".cache/vllm/modelinfos/llama.json": ""})
    variables = folders_for_checks(bundled("caches"), {"HOME": str(tmp_path)}, str(tmp_path))
    assert "FLASHINFER_WORKSPACE_BASE" in variables and "VLLM_CACHE_ROOT" not in variables


def test_the_images_own_settings_stay(tmp_path):
    warming = Warming(bundled("caches"), str(tmp_path), {"VLLM_CONFIG_ROOT": "/etc/vllm"}, [])
    variables = warming.prepare("/nowhere/libcuda.so.1")
    assert "VLLM_XLA_CACHE_PATH" in variables and "VLLM_CONFIG_ROOT" not in variables


def test_bytecode_is_kept_only_for_the_images_own_sources_that_lack_it(tmp_path):
    compiled = f"has/__pycache__/__init__.{sys.implementation.cache_tag}.pyc"
    site = tmp_path / "site"
    write_at(site, {"has/__init__.py": 1, compiled: 1})
    assert not bytecode.is_missing([str(site)])
    write_at(site, {"lacks/__init__.py": 1})
    assert bytecode.is_missing([str(site)])
    time.sleep(0.02)  # files' times move in steps
    write_at(site, {"lacks/written_by_the_run.py": 1})
    began = (site / "lacks/written_by_the_run.py").stat().st_ctime

    env = {bytecode.FOLDER_VARIABLE: str(tmp_path / "run")}
    command = [sys.executable, "-S", "-c", "import has, lacks.written_by_the_run"]
    subprocess.run(command, cwd=site, env=env, check=True)
    places = bytecode.places_in_image(str(tmp_path / "run"), [str(site)], began)
    assert list(places.values()) == [str(site / compiled.replace("has", "lacks"))]


class Container:
    """Stands in for the new containers of an image that was warmed with made-up caches."""

    MODIFIED_NS = 1_800_000_000_999_999_999  # as a float, that is the next second

    def __init__(self, tmp_path):
        self.root = tmp_path / "tmp/warm-1"
        warming = Warming(bundled("caches"), str(self.root), {}, [])
        settings = warming.prepare("/nowhere/libcuda.so.1")["VLLM_CONFIG_ROOT"]
        write_files(tmp_path / settings, {"usage_stats.json": "this host"})
        write_files(self.root, {"vLLM/op.o": "", "Inductor/graph": ""})
        os.utime(self.root / "vLLM/op.o", ns=(0, self.MODIFIED_NS))
        self.source = tmp_path / "app/kernels.py"
        write_at(tmp_path, {"app/kernels.py": 1000.25})
        (self.root / "Numba/kernels.nbi").write_bytes(pickle.dumps((1000.25, 0)))
        warming.note_source_times([str(self.source.parent)])
        archive = b"".join(map(base64.b64decode, warming.pieces(0, {})))
        harvest = Harvest(str(self.root), False, archive, warming.used_variables(), {}, "/site")
        self.root.rename(tmp_path / "warming-run")
        self.image = tmp_path / "image"
        with tarfile.open(fileobj=io.BytesIO(warm_layer(harvest, {}))) as layer:
            layer.extractall(self.image, filter="data")

    def variable(self, name, **env):
        """Starts Python with the hook, and returns the value that it gives a variable."""
        line = (self.image / "site/warm-caches.pth").read_text()
        code = (
            line.replace("/opt/", f"{self.image}/opt/") + f"import os; print(os.getenv({name!r}))"
        )
        command = [sys.executable, "-S", "-c", code]
        return subprocess.check_output(command, cwd=self.image / "site", env=env, text=True).strip()


def test_no_file_comes_back_newer_than_ninja_has_recorded(tmp_path):
    container = Container(tmp_path)
    folder = container.variable("VLLM_CACHE_ROOT", HOME=str(tmp_path))
    assert 0 <= container.MODIFIED_NS - Path(folder, "op.o").stat().st_mtime_ns < 1e9


def test_vllms_settings_have_one_path_and_stay_the_users_own(tmp_path):
    container = Container(tmp_path)
    home = write_files(tmp_path / "other-home", {".config/vllm/do_not_track": ""})
    settings = container.variable("VLLM_CONFIG_ROOT", HOME=str(home))
    assert settings == f"{container.root}/config/vllm"
    assert [path.name for path in Path(settings).iterdir()] == ["do_not_track"]


def test_a_child_process_keeps_the_folder_that_vllm_has_chosen(tmp_path):
    container = Container(tmp_path)
    chosen = f"{container.root}/vLLM/1f/inductor_cache"
    env = {"HOME": str(tmp_path), "TORCHINDUCTOR_CACHE_DIR": chosen}
    assert container.variable("TORCHINDUCTOR_CACHE_DIR", **env) == chosen


@pytest.mark.parametrize(
    ("source_time", "index_time"),
    [(1000.25, 1000.25), (1000, 1000), (2000, 1000.25)],
    ids=["as-built", "pulled", "replaced"],
)
def test_numbas_index_still_fits_after_a_push(tmp_path, source_time, index_time):
    container = Container(tmp_path)
    os.utime(container.source, (source_time, source_time))
    index = Path(container.variable("NUMBA_CACHE_DIR", HOME=str(tmp_path)), "kernels.nbi")
    assert pickle.loads(index.read_bytes()) == (index_time, 0)
