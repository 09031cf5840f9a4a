"""Which of a folder's files are read, and what is refused by name."""

import pytest

from imagesmith.config.extras_files import read_extras
from imagesmith.config.matrix import Matrix
from imagesmith.config.poetry_syntax import alternatives, python_specifier
from imagesmith.model.errors import InputError
from tests.wheels import write_files

PROJECT = "[project]\nname = 'app'\nversion = '1'\n"
POETRY = "[tool.poetry]\nname = 'app'\nversion = '1'\n[tool.poetry.dependencies]\n"
CONDA = "name: a\ndependencies:\n\n  # why\n  - scipy\n"
HELM = "dependencies:\n  - name: redis\n    version: 1\n"


@pytest.fixture
def read(tmp_path):
    def run(files):
        write_files(tmp_path, files)
        return read_extras(Matrix.model_validate({"project": "."}), tmp_path).packages

    return run


@pytest.mark.parametrize(
    ("dependencies", "expected", "notice"),
    [
        ("[]", "scipy", "from pyproject.toml and requirements.txt. Not used: cog.yaml."),
        ("['rich']", "rich", "from pyproject.toml. Not used: requirements.txt, cog.yaml."),
    ],
)
def test_the_files_that_were_used_are_named(read, dependencies, expected, notice):
    files = {"requirements.txt": "scipy", "cog.yaml": ""}
    packages = read(files | {"pyproject.toml": f"{PROJECT}dependencies = {dependencies}"})
    assert packages.requirements == (expected,)
    assert packages.notices == (f"The project's packages come {notice}",)


def test_a_file_with_dynamic_dependencies_counts_as_used(read):
    dynamic = "dynamic = ['dependencies']\n[tool.setuptools.dynamic]\n"
    dynamic += "dependencies.file = 'requirements.txt'"
    (notice,) = read({"pyproject.toml": PROJECT + dynamic, "requirements.txt": "scipy"}).notices
    assert notice.endswith("come from pyproject.toml and requirements.txt.")


def test_a_pipfile_lock_does_not_hide_the_projects_dependencies(read):
    lock = '{"default": {"six": {"version": "==1.0"}}}'
    packages = read({"Pipfile.lock": lock, "pyproject.toml": f"{PROJECT}dependencies = ['rich']"})
    assert (packages.locked, packages.requirements) == (("six==1.0",), ("rich",))


def test_a_pipfile_with_only_tools_does_not_hide_a_setup_script(read, tmp_path):
    packages = read({"Pipfile": "[dev-packages]\nruff = '*'", "setup.py": ""})
    assert packages.unnamed == (tmp_path.as_uri(),)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("```toml\n[packages]\n```", "fence in line 1"),
        ("[packages]\na =\u00a0'*'", "Line 2 has a no-"),
    ],
)
def test_what_pasting_has_left_in_a_toml_file_is_named(read, text, words):
    with pytest.raises(InputError) as raised:
        read({"Pipfile": text})
    assert words in raised.value.finding.remedy


def test_an_explicit_list_is_found_whatever_ends_its_lines(read):
    text = "# platform: linux-64\r@EXPLICIT\rhttps://conda.anaconda.org/lab/linux-64/a-1-0.conda\r"
    (conda,) = read({"spec-file.txt": text}).conda
    assert [file.name for file in conda.listed] == ["a-1-0.conda"]


def test_a_conda_lock_comes_before_the_project_and_has_its_pip_part(read):
    wheel = "https://127.0.0.1:1/rich-13.0-py3-none-any.whl"
    lock = f"""version: 1
package:
- {{name: a, manager: conda, platform: linux-64, url: lab/linux-64/a-1-0.conda}}
- {{name: rich, manager: pip, platform: linux-64, url: "{wheel}", hash: {{sha256: {"a" * 64}}}}}
"""
    packages = read({"conda-lock.yml": lock, "pyproject.toml": f"{PROJECT}dependencies = ['six']"})
    assert [file.name for file in packages.conda[0].listed] == ["a-1-0.conda"]
    assert packages.requirements == (f"rich @ {wheel}#sha256={'a' * 64}", "six")


def test_an_environment_is_known_by_its_content(read):
    (conda,) = read({"gpu.yaml": CONDA, "Chart.yaml": HELM}).conda
    assert conda.source == "gpu.yaml" and "scipy" in [spec.name for spec in conda.specs]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"cog.yaml": "", "pyproject.toml": "[tool.ruff]"}, "packages in cog.yaml"),
        ({"cog.yaml": "", "requirements_test.txt": ""}, "packages in cog.yaml"),
        ({"conda-lock.yml": ""}, "is not in the format of conda-lock"),
        ({"cpu.yml": CONDA, "gpu.yml": CONDA}, "cannot tell which .* cpu.yml, gpu.yml"),
        ({"pyproject.toml": PROJECT, "pdm.lock": ""}, "does not read .*pdm.lock"),
        ({"pyproject.toml": POETRY + "a = '^1 || ^3'"}, r"toml:5: .* the \|\| in a's"),
        ({"pyproject.toml": POETRY + "a = {source = 'c'}"}, "no source is named 'c'"),
        ({"Pipfile": "[[source]]\nurl = 'https://${UNSET}@h'"}, "Pipfile:2: the variable UNSET"),
        ({"Pipfile.lock": "{"}, "is not JSON"),
        ({"Pipfile.lock": "[]"}, "wrong kind"),
        ({"requirements.txt": "a\ngit+https://h/a -C b=c"}, "txt:2: --config-settings needs"),
        ({"requirements.txt": "a --config-settings=b"}, "txt:1: --config-settings takes KEY"),
        (
            {"pyproject.toml": f"{PROJECT}[[tool.pdm.source]]\nurl='h'\nexclude_packages=['a']"},
            "toml:6: imagesmith cannot follow this exclude_packages",
        ),
    ],
)
def test_what_cannot_be_followed_is_named(read, files, words):
    with pytest.raises(InputError, match=words):
        read(files)


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        ("^1.2.3", "<2,>=1.2.3"),
        ("^0.2.3", "<0.3,>=0.2.3"),
        ("^0.0.3", "<0.0.4,>=0.0.3"),
        ("^0.0", "<0.1,>=0.0"),
        ("~1.2.3", "<1.3,>=1.2.3"),
        ("~1", "<2,>=1"),
        ("~=1.2", "~=1.2"),
        ("1.2.*", "==1.2.*"),
        ("2.4.1+cu121", "==2.4.1+cu121"),
        (">= 1.2 < 1.5, !=1.3", "!=1.3,<1.5,>=1.2"),
        ("*", ""),
    ],
)
def test_poetrys_constraints(constraint, expected):
    assert list(map(str, alternatives(constraint))) == [expected]


def test_poetrys_alternative_pythons():
    excluded = python_specifier("~3.10 || >=3.12")
    assert excluded == "!=3.8.*,!=3.9.*,!=3.11.*"


def test_poetrys_source_for_torch_names_the_build(read):
    source = "[[tool.poetry.source]]\nname = 't'\nurl = 'https://download.pytorch.org/whl/cu121'\n"
    source += "priority = 'supplemental'"
    assert read({"pyproject.toml": f"{POETRY}torch = '*'\n{source}"}).torch_build == ""
    assert read({"pyproject.toml": f"{POETRY}torch.source = 't'\n{source}"}).torch_build == "cu121"
