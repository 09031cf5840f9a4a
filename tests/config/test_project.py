"""The files in which a project says what it needs."""

import pytest

from imagesmith.config.extras_files import read_extras
from imagesmith.config.matrix import Matrix
from imagesmith.config.matrix_file import load_matrix
from imagesmith.model.errors import InputError
from tests import wheels
from tests.cli_runner import imagesmith
from tests.wheels import pure_source, write_files

TORCH_INDEX = "https://download.pytorch.org/whl"


@pytest.fixture
def read(tmp_path):
    def run(files, **keys):
        write_files(tmp_path, files)
        return read_extras(Matrix.model_validate(keys or {"project": "."}), tmp_path).packages

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_requirements_file_as_tools_write_it(read, tmp_path, encoding):
    text = "# é\r\n-r more/base.txt\r\n\r\nPillow==10.0 \\\r\n  --no-build-isolation  # via x\r\n"
    (tmp_path / "requirements.txt").write_bytes(
        f"{text}a[b]; python_version<'3.9'".encode(encoding)
    )
    found = read({"more/base.txt": "-c pins.txt\nscipy", "more/pins.txt": "numpy<2"})
    assert found.requirements == ("scipy", "Pillow==10.0", 'a[b]; python_version < "3.9"')
    assert found.constraints == ("numpy<2",)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("git+https://h/a.git@v1#egg=b[c]", "b[c] @ git+https://h/a.git@v1"),
        ("-e git+https://h/a#egg=b&subdirectory=s", "b @ git+https://h/a#subdirectory=s"),
        ("b @ git+ssh://git@h/a.git", "b @ git+ssh://git@h/a.git"),
        ("https://h/b-1%2Bcu12-py3-none-any.whl", "b @ https://h/b-1%2Bcu12-py3-none-any.whl"),
        ('b @ https://h/b.zip ; os_name == "nt"', 'b @ https://h/b.zip ; os_name == "nt"'),
        ("flash-attn --no-build-isolation", "flash-attn"),
    ],
)
def test_lines_with_addresses(read, line, expected):
    assert read({"requirements.txt": line}).requirements == (expected,)


def test_local_wheels_and_folders(read, tmp_path):
    wheel = wheels.wheel(tmp_path / "dist", "mine", "1.0")
    files = pure_source("app", ["scipy"], more="[project.optional-dependencies]\ngpu = ['cupy']\n")
    found = read(files | {"r/a.txt": f"-e .[gpu]\ndist/{wheel.name}"}, requirements="r/a.txt")
    assert found.requirements == ("scipy", "cupy", f"mine @ {wheel.as_uri()}")
    assert [(each.name, each.folder) for each in found.folders] == [("app", tmp_path)]


@pytest.mark.parametrize(
    "text",
    [
        f"--extra-index-url {TORCH_INDEX}/cu121\ntorch==2.4.1",
        f"-i {TORCH_INDEX}/cu121/\ntorch",
        f"-f {TORCH_INDEX}/torch_stable.html\ntorch==2.4.1+cu121",
        f"--extra-index-url {TORCH_INDEX}/cpu\ntorch==2.4.1+cu121",
    ],
)
def test_pytorchs_index_names_the_build(read, text):
    found = read({"requirements.txt": text})
    assert (found.cuda, found.torch_build, found.indexes, found.index_url) == (
        "12.1",
        "cu121",
        (),
        "",
    )


def test_every_problem_is_told_with_its_line(tmp_path, matrix):
    lines = ["scipy", "two words", "--bogus", "-e ./gone", "hg+https://me:s3cret@h/a", "-r r.txt"]
    write_files(
        tmp_path, {"r.txt": "\n".join([*lines, "-r gone.txt", "a @ https://${NO_SUCH}@h/a.zip"])}
    )
    path = matrix("requirements: r.txt\npip: [./absent.whl]\ncopy: {absent.py: /app/}")
    with pytest.raises(InputError) as caught:
        read_extras(load_matrix(path), tmp_path)
    told = [
        line.removeprefix(f"{tmp_path}/").partition(" ")[0]
        for line in str(caught.value).splitlines()
    ]
    assert told == [
        "vision.yaml:2:",
        *(f"r.txt:{n}:" for n in (2, 3, 4, 5)),
        "r.txt",
        "Cannot",
        "r.txt:8:",
        "vision.yaml:3:",
    ]
    assert "s3cret" not in str(caught.value)


PYPROJECT = f"""
[project]
name = "App"
requires-python = ">=3.10,<3.12"
dependencies = ["torch==2.9.1", "inner", "forked[x]; sys_platform == 'linux'", "secret"]
[project.optional-dependencies]
cpu = []
gpu = ["app[serve]"]
serve = ["uvicorn"]
[dependency-groups]
dev = ["pytest"]
base = ["rich"]
prod = [{{include-group = "base"}}, "gunicorn"]
[tool.uv]
override-dependencies = ["numpy<2"]
[tool.uv.workspace]
members = ["libs/*"]
[tool.uv.sources]
torch = [{{index = "cpu", extra = "cpu"}}, {{index = "gpu", extra = "gpu"}}]
inner = {{workspace = true}}
forked = {{git = "https://h/f", tag = "v1"}}
secret = {{index = "our-own"}}
[[tool.uv.index]]
name = "cpu"
url = "{TORCH_INDEX}/cpu"
explicit = true
[[tool.uv.index]]
name = "gpu"
url = "{TORCH_INDEX}/cu126"
explicit = true
[[tool.uv.index]]
name = "our-own"
url = "https://h/simple"
explicit = true
"""


def test_pyproject_with_extras_groups_and_sources(read, monkeypatch):
    monkeypatch.setenv("UV_INDEX_OUR_OWN_PASSWORD", "p@ss")
    inner = {f"libs/in/{name}": text for name, text in pure_source("inner", ["six"]).items()}
    found = read(inner | {"pyproject.toml": PYPROJECT}, project={"extras": "GPU", "groups": "prod"})
    forked = 'forked[x] @ git+https://h/f@v1 ; sys_platform == "linux"'
    assert found.requirements == (
        "torch==2.9.1",
        "six",
        forked,
        "secret",
        "rich",
        "gunicorn",
        "uvicorn",
    )
    assert (found.torch_build, found.overrides, found.python) == (
        "cu126",
        ("numpy<2",),
        ("<3.12,>=3.10",),
    )
    assert [(each.url, each.packages) for each in found.indexes] == [
        ("https://__token__:p%40ss@h/simple", ("secret",))
    ]
    assert [each.name for each in found.folders] == ["inner"]  # the project has no build system
    assert read({}, project=".[cpu]").torch_build == "cpu"
    with pytest.raises(InputError, match="has no extra 'gpus'") as caught:
        read({}, project=".[gpus]")
    assert "Did you mean 'gpu'" in caught.value.finding.remedy


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[project\n", "is not TOML"),
        ("[project]\nname = 'a'\ndependencies = 'torch'", "wrong kind"),
        ("[project]\nname = 'a'\ndependencies = [\n'b c',\n'd e']", r"(?s)toml:4: .*toml:5: "),
        ("[project]\nname = 'a'\ndependencies = []\nrequires-python = 'new'", "wrong kind"),
        ("project = 1", "wrong kind"),
    ],
)
def test_a_faulty_pyproject(read, text, words):
    with pytest.raises(InputError, match=words):
        read({"pyproject.toml": text})


def test_a_conda_environment(read):
    text = """
name: a
channels: [pytorch, nvidia]
dependencies:
  - python=3.10.4
  - pytorch::pytorch=2.1
  - pytorch-cuda=12.1
  - numpy >= 1.20, <2  # why
  - scipy=1.11.4=py310h5f9d8c6_0
  - pillow 10.*
  - libpng=1.6.39=h5eee18b_0
  - unheard-of=1.0=h5eee18b_0
  - _libgcc_mutex=0.1=main
  - cudnn
  - ffmpeg
  - pip
  - pip:
    - timm==1.0
    - -r more.txt
variables: {A: b}
"""
    found = read({"environment.yml": text, "more.txt": "einops"})
    (conda,) = found.conda
    assert [channel.label for channel in conda.channels] == ["pytorch", "nvidia"]
    assert [spec.text for spec in conda.specs[:6]] == [
        "python=3.10.4",
        "pytorch=2.1",
        "pytorch-cuda=12.1",
        "numpy >= 1.20, <2",
        "scipy ==1.11.4 py310h5f9d8c6_0",
        "pillow 10.*",
    ]
    assert len(conda.specs) == 12 and conda.specs[1].channel.label == "pytorch"
    assert (found.requirements, found.env) == (("timm==1.0", "einops"), (("A", "b"),))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"requirements.txt": "cupy-cuda12x"},
            'which names cupy. The code goes to /app.\nproject: "."',
        ),
        ({"main.py": "import cupy as cp"}, "frameworks:\n  cupy: [latest]\n"),
        ({"Dockerfile": "FROM a", "Dockerfile.gpu": "FROM b"}, '\ndockerfile: "Dockerfile.gpu"'),
    ],
)
def test_init_writes_a_matrix_for_what_it_finds(tmp_path, files, expected):
    assert imagesmith("init", cwd=write_files(tmp_path, files)).code == 0
    assert expected in (tmp_path / "imagesmith.yaml").read_text()
    assert "torch" not in load_matrix(tmp_path / "imagesmith.yaml").frameworks


def test_a_matrix_must_say_what_to_install(matrix):
    ran = imagesmith("plan", "--matrix", matrix("arch: 80"))
    assert ran.code == 2 and "vision.yaml:1: the key 'frameworks' is missing" in ran.err


def test_a_pylock_that_bends_the_standard_is_read(read):
    sha256 = "ab" * 32
    text = f"""
        lock-version = "1.1"
        [[packages]]
        name = "Old_Style"
        version = "1.0"
        sdist = {{url = "https://h/OldStyle-1.0.tar.bz2", hashes = {{sha256 = "{sha256}"}}}}
        [[packages]]
        name = "built"
        version = "2.0"
        wheels = [{{url = "https://h/built-2.0%2Bcpu-py3-none-any.whl", hashes = {{}}}}]
    """
    packages = read({"pylock.toml": text})
    assert packages.locked == ("old-style==1.0", "built==2.0")
    assert packages.hashes == (("OldStyle-1.0.tar.bz2", sha256),)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (
            {"pylock.toml": 'lock-version = "1.0"\npackages = [{name = "a", marker = "?"}]'},
            r"(?s)not a valid pylock\.toml.*packages\[0\]\.marker",
        ),
        (
            {"pyproject.toml": "project = {name = 'a'}\ndependency-groups = {g = [{b = 1}]}"},
            r"Invalid dependency group item.*in the group 'g'",
        ),
    ],
)
def test_a_malformed_lock_or_group_is_named(read, files, words):
    groups = ["g"] if "pyproject.toml" in files else None
    with pytest.raises(InputError, match=words):
        read(files, project={"groups": groups} if groups else ".")
