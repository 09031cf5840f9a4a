import jsonschema
import pytest
import yaml

from imagesmith._util import paths
from imagesmith.config.extras_files import read_extras
from imagesmith.config.matrix_file import load_matrix
from imagesmith.config.matrix_schema import json_schema
from imagesmith.model.errors import InputError

EXAMPLE = """\
name: vision
arch: [80, 90]
python: [3.10, 3.12]
cuda: auto
cudnn: auto
driver: 535
frameworks:
  torch: [2.9.1, 2.10]
  cupy: latest
exclude:
  - {framework: cupy, python: 3.10}
pip: [torchvision]
"""


def test_values_are_read_as_typed(matrix):
    loaded = load_matrix(matrix(EXAMPLE + "env: {A: 1.10, B: no}"))
    assert (loaded.python, loaded.arch, loaded.driver) == (("3.10", "3.12"), (80, 90), "535")
    assert loaded.frameworks == {"torch": ("2.9.1", "2.10"), "cupy": ("latest",)}
    assert loaded.env == {"A": "1.10", "B": "no"}


@pytest.mark.parametrize(
    "variant",
    [
        EXAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        EXAMPLE.encode("utf-16"),
        EXAMPLE.replace("[80, 90]", "[SM_80, H100]").replace("  torch", "  PyTorch"),
        EXAMPLE.replace("cupy: latest", "cupy:").replace("[torchvision]", "torchvision"),
        EXAMPLE.replace("cuda: auto\ncudnn: auto", "x-rest: &rest {cuda: auto}\n<<: *rest"),
        "schema: 1\n" + EXAMPLE.replace("name: vision\n", ""),
    ],
)
def test_other_spellings_mean_the_same(matrix, variant):
    assert load_matrix(matrix(variant)).model_dump() == load_matrix(matrix(EXAMPLE)).model_dump()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("frameworks: torch\npyhton: 3.12", r"yaml:2: unknown key 'pyhton'. Did you mean 'python'"),
        ("frameworks: torch\narch: 80\narch: 90", r"yaml:3: the key 'arch' is given twice"),
        ("frameworks:\n\ttorch: latest", r"yaml:2: indent with spaces"),
        ("frameworks: {troch: latest}", r"Did you mean 'torch'"),
        ("frameworks: torch\narch:\n - 80\n - 81", r"yaml:4: arch: no GPU has"),
        ("frameworks: torch\narch: []", r"arch: it is empty"),
        ("frameworks: {torch: 2.9.1+cu126}", r"give the version alone"),
        ("frameworks: torch\nexclude: [{pithon: 3.9}]", r"Did you mean 'python'"),
        ("frameworks: torch\nexclude: [{}]", r"every image"),
        ("frameworks: torch\nschema: 2", r"format 2 is unknown"),
        ('frameworks: torch\nbase: "a\\nRUN b"', r"not an image name"),
        ("frameworks: torch\napt: [git; rm]", r"not a Debian package"),
        ("frameworks: torch\npip: --index-url x", r"not a requirement"),
        ('frameworks: torch\nenv: {A: "1\\nRUN b"}', r"line break"),
        ('frameworks: torch\nenv: {PATH: "/app:$PATH"}', r"PATH is not expanded"),
        ("pip: a\nuser: a b\nexpose: 70000", r"(?s)yaml:2: user: .*yaml:3: expose: "),
        ("pip: a\nlabels: {imagesmith.cell: x}", r"imagesmith's own"),
        ("pip: a\nworkdir: $HOME", r"holds no '\$'"),
        ("pip: a\nbase: 'cuda:{cudaa}'", r"Did you mean 'cuda'"),
        ("project: {extra: gpu}", r"Did you mean 'extras'"),
        ("# nothing", r"has no keys"),
        ("a: &a [*a]", r"nested more than"),
        ("a: " + "[" * 5000, r"nested more than"),
        (b"\x80\x81", r"not UTF-8"),
    ],
)
def test_errors_name_the_place_and_the_cause(matrix, text, expected):
    with pytest.raises(InputError, match=expected):
        load_matrix(matrix(text))


def test_aliases_cannot_blow_up(matrix):
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 9)}]" for n in range(12)]
    with pytest.raises(InputError, match="expands to more than"):
        load_matrix(matrix("\n".join(lines)))


def test_json_schema():
    validator = jsonschema.Draft202012Validator(json_schema())
    validator.check_schema(json_schema())
    bundled = [path.read_text() for path in paths.bundled("matrices").glob("*.yaml")]
    for text in [
        EXAMPLE,
        "frameworks: [torch]\narch: A100\nx-a: 1",
        "frameworks: {cupy: }",
        *bundled,
    ]:
        validator.validate(yaml.safe_load(text))
    for text in ["arch: 80", "frameworks: {caffe: 1}", "frameworks: torch\npyhton: 3.12"]:
        assert not validator.is_valid(yaml.safe_load(text))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[python, train.py]", "each next word another"),
        ("[python a.py && python b.py]", "needs a shell"),
        ("[{command: a, env: {A: [x]}}]", "single value"),
        ('[{command: a, env: ["A=x\\0"]}]', "zero byte"),
        ("[{comand: a}]", "Did you mean 'command'"),
        ("[{command: a, mounts: {.: /opt/venv/lib/python3/site-packages/x}}]", "or add to"),
    ],
)
def test_workloads_that_would_be_misread(matrix, text, problem):
    path = matrix(f"frameworks: torch\nworkloads: {text}\n")
    with pytest.raises(InputError, match=f"vision.yaml:2: .*{problem}"):
        read_extras(load_matrix(path), path.parent)
