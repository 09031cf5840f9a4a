"""Which files of a warming run go into the image."""

import base64
import io
import tarfile
import time

import pytest

from imagesmith.compat.tables import bundled
from imagesmith.suite.caches import Warming
from tests.wheels import write_files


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
    pieces = warming.pieces(began=time.time() - 60)
    archive = io.BytesIO(b"".join(map(base64.b64decode, pieces)))
    with tarfile.open(fileobj=archive) as tar:
        return [name.rpartition("/")[2] for name in tar.getnames()], warming.kept_in_place


@pytest.mark.parametrize("name", ["tmp", "srv/app", "srv", "home"])
def test_a_folder_that_a_cache_shares_with_the_program_is_not_kept(tmp_path, name):
    folder = write_files(tmp_path / name, {"extension.so": ""})
    assert warmed(tmp_path, folder) == (["new.cubin"], [])


def test_a_folder_with_nothing_compiled_is_not_kept(tmp_path):
    folder = write_files(tmp_path / "data", {"table.csv": ""})
    assert warmed(tmp_path, folder) == (["new.cubin"], [])


def test_a_filled_cache_gets_its_new_files_in_place(tmp_path):
    folder = write_files(tmp_path / "home/cache", {"key/old.cubin": ""})
    names, kept_in_place = warmed(tmp_path, folder)
    assert "new.cubin" in names and kept_in_place == [str(folder)]
