"""A user's Dockerfile over a matrix, and placeholders in the base."""

import pytest

from imagesmith import api
from imagesmith.config.own_dockerfile import read_dockerfile
from tests.wheels import write_files

pytestmark = pytest.mark.usefixtures("own_record")


@pytest.fixture
def plan(tmp_path, matrix):
    def run(dockerfile, keys):
        (tmp_path / "Dockerfile").write_text(dockerfile)
        return api.plan(matrix(f"dockerfile: Dockerfile\narch: [80, 90]\n{keys}"))

    return run


def test_one_image_for_each_distinct_set_of_arguments(plan):
    keys = "cuda: [12.6.3, 12.8.1]\npython: [3.10, 3.12]\nargs: {BASE: 'cuda:{cuda}-runtime'}"
    cells = plan("ARG BASE\nFROM $BASE", keys).cells
    assert {cell.image for cell in cells} == {
        f"imagesmith:vision-cuda{v}-sm80-sm90" for v in ("12.6.3", "12.8.1")
    }
    assert (len(cells), cells[0].framework, cells[0].args) == (
        4,
        None,
        {"BASE": "cuda:12.6.3-runtime"},
    )
    assert [each.code for each in cells[0].warnings] == ["axis-unused"]


def test_it_gets_the_usual_arguments_that_it_declares(plan):
    text = "FROM a\narg CUDA_ARCH=75 \\\n  # why\n  TORCH_CUDA_ARCH_LIST\n"
    text += "ARG FRAMEWORK_VERSION CUDA_VERSION=12.1"
    first, second = plan(text, "frameworks: {torch: 2.9.1}").cells
    assert first.args == {
        "FRAMEWORK_VERSION": "2.9.1",
        "CUDA_ARCH": "80",
        "TORCH_CUDA_ARCH_LIST": "8.0",
    }
    assert second.image == "imagesmith:vision-torch2.9.1-sm90"


def test_a_toolkit_that_cannot_serve_the_arch_is_excluded(plan):
    planned = plan("ARG CUDA_VERSION\nFROM a", "cuda: 11.2.2")
    assert [cell.arch for cell in planned.cells] == ["80"]
    assert planned.excluded[0].reasons[0].code == "toolkit-too-old"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (
            "args: {B: x}\npip: a",
            r"(?s)yaml:4: `pip` does not apply.*yaml:3: Dockerfile has no ARG B",
        ),
        ("args: {A: '{cuda}'}", r"yaml:3: \{cuda\} has no value"),
    ],
)
def test_keys_that_would_do_nothing_are_refused(plan, keys, words):
    with pytest.raises(api.InputError, match=words):
        plan("ARG A\nFROM a", keys)


def test_arguments_and_bases_are_filled_in_and_nothing_else(tmp_path):
    text = 'ARG V=1 TAG="b:${V}"\nFROM --platform=x ${TAG} AS one\n'
    text += "RUN python <<EOF\nfrom a import b\narg V\nEOF\n"
    text += "FROM one\nARG V\nFROM scratch\nFROM c:${TARGETOS}\nCOPY --from=1 / /\n"
    file = read_dockerfile(write_files(tmp_path, {"D": text}) / "D", None, tmp_path)
    value = '2 "$(x)"'
    assert file.needs({"V": "2"}).images == ["b:2", "c:linux"]
    assert file.filled({"V": "2"}, {"b:2": "b:2@d"}) == text.replace("V=1", "V=2").replace(
        "ARG V\n", "ARG V=2\n"
    ).replace("${TAG}", "b:2@d")
    assert r'ARG V="2 \"\$(x)\""' in file.filled({"V": value}, {})


@pytest.mark.parametrize(
    ("copied", "context"), [("top.py", "."), ("near.py", "docker"), (".", "docker")]
)
def test_the_context_is_where_its_files_are(tmp_path, copied, context):
    write_files(
        tmp_path, {"top.py": "", "docker/near.py": "", "docker/D": f"FROM a\nCOPY {copied} /"}
    )
    assert read_dockerfile(tmp_path / "docker/D", None, tmp_path).context == tmp_path / context


def test_a_base_with_placeholders(matrix):
    text = "frameworks: {torch: 2.9.1}\narch: 80\ncuda: [12.6.3, 12.8.1]\n"
    planned = api.plan(matrix(text + "base: nvidia/cuda:{cuda}-runtime-ubuntu24.04"))
    assert [(cell.cuda, cell.driver_floor) for cell in planned.cells] == [
        ("12.6", "560.28.03"),
        ("12.8", "570.26"),
    ]
