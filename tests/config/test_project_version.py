"""A project's version and repository, from its files and from git."""

from datetime import UTC, datetime

import pytest

from imagesmith.config.git_checkout import find_checkout, web_address
from imagesmith.config.project_version import VersionSettings
from tests.checkouts import commit, git
from tests.wheels import write_files

SCM = '[build-system]\nrequires = ["setuptools-scm"]\n[tool.setuptools_scm]\n'
HATCH = '[build-system]\nrequires = ["hatch-vcs"]\n[tool.hatch.version]\nsource = "vcs"\n'
POETRY = '[tool.poetry]\nversion = "0.0.0"\n[tool.poetry-dynamic-versioning]\nenable = true\n'
MODULE = {"src/app/__init__.py": '"""Text."""\r\n__version__: str = "2.5.1"  # a note\r\n'}


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": SCM + '[project]\nversion = "2.5.1"'},
        {"pyproject.toml": '[tool.poetry]\nversion = "2.5.1"'},
        {"pyproject.toml": '[tool.hatch.version]\npath = "src/app/__init__.py"'},
        {"pyproject.toml": '[tool.setuptools.dynamic]\nversion.attr = "app.__version__"'},
        {"pyproject.toml": '[tool.setuptools.dynamic]\nversion.file = "V"', "V": "2.5.1\n"},
        {"pyproject.toml": 'project.name = "app"\nbuild-system.build-backend = "flit_core.x"'},
        {"setup.py": 'setup(name="app", version="2.5.1")'},
        {"setup.py": 'setup(name="app", version=find_version())'},
        {"setup.cfg": "[metadata]\nversion = attr: app.__version__"},
    ],
)
def test_a_version_that_the_files_state(tmp_path, files):
    settings = VersionSettings(write_files(tmp_path, MODULE | files))
    assert (settings.written_version(), settings.asks_git()) == ("2.5.1", False)


def test_no_file_outside_the_project_becomes_its_version(tmp_path):
    text = '[tool.setuptools.dynamic]\nversion.file = "../token"'
    write_files(tmp_path, {"token": "s3cret", "app/pyproject.toml": text})
    assert VersionSettings(tmp_path / "app").written_version() == ""


# The expected values are those of setuptools-scm 10.3 and Dunamai 1.26.
@pytest.mark.parametrize(
    ("pyproject", "tag", "after_two_commits"),
    [
        (SCM, "v1.2.3", "1.2.4.dev2+g{nine}"),
        (SCM, "app-1.2.3rc1", "1.2.3rc2.dev2+g{nine}"),
        (SCM + 'local_scheme = "no-local-version"', "1.2.3", "1.2.4.dev2"),
        (SCM + 'version_scheme = "post-release"', "1.2.3", "1.2.3.post2+g{nine}"),
        (HATCH + 'raw-options.version_scheme = "only-version"', "v1.2.3", "1.2.3+g{nine}"),
        (POETRY, "v1.2.3", "1.2.3.post2.dev0+{seven}"),
    ],
)
def test_a_version_from_git(tmp_path, pyproject, tag, after_two_commits):
    commit(tmp_path, {"pyproject.toml": pyproject}, tag)
    settings = VersionSettings(tmp_path)
    release = tag.removeprefix("app-").removeprefix("v")
    assert settings.asks_git()
    assert settings.git_version(find_checkout(tmp_path), False) == (release, release)
    commit(tmp_path)
    head = commit(tmp_path)
    git(tmp_path, "checkout", "-q", "--detach")
    current = after_two_commits.format(nine=head[:9], seven=head[:7])
    assert settings.git_version(find_checkout(tmp_path), False) == (current, release)


def test_a_dirty_tree_is_not_the_release(tmp_path):
    head = commit(tmp_path, {"pyproject.toml": SCM}, "v1.0")
    version = VersionSettings(tmp_path).git_version(find_checkout(tmp_path), True)
    assert version.current == f"1.1.dev0+g{head[:9]}.d{datetime.now(UTC):%Y%m%d}"


def test_a_package_in_a_monorepo_has_its_own_tags(tmp_path):
    text = SCM + "git_describe_command = \"git describe --tags --long --match 'app-v*'\""
    commit(tmp_path, {"app/pyproject.toml": text}, "app-v1.0.0")
    git(tmp_path, "tag", "-am", "other", "other-v9.0.0")
    folder = tmp_path / "app"
    assert VersionSettings(folder).git_version(find_checkout(folder), False).current == "1.0.0"


def test_a_folder_that_git_does_not_track_has_no_commit(tmp_path):
    assert find_checkout(tmp_path) is None
    commit(tmp_path, {"README": ""})
    assert find_checkout(write_files(tmp_path / "new", {"a.py": ""})) is None


def test_no_filter_of_the_repository_is_run(tmp_path):
    commit(tmp_path, {".gitattributes": "*.py filter=mine", "a.py": "1"})
    git(tmp_path, "config", "filter.mine.clean", "touch ran; cat")
    git(tmp_path, "config", "filter.mine.required", "true")
    (tmp_path / "a.py").write_text("2")
    assert find_checkout(tmp_path).changed_files == {tmp_path / "a.py"}
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("remote", "address"),
    [
        ("https://example.com/team/app.git", "https://example.com/team/app"),
        ("https://ci:s3cret@example.com:8443/team/app.git/", "https://example.com:8443/team/app"),
        ("https://s3cret@example.com/team/app?token=s3cret#x", "https://example.com/team/app"),
        ("https://me@work:s3cret@example.com/team/app", "https://example.com/team/app"),
        ("https://me:123/s3cret@example.com/team/app", ""),
        ("https://example.com/team/app?user=me@s3cret.example/x", ""),
        ("git@example.com:team/app.git", "https://example.com/team/app"),
        ("ssh://git@example.com:2222/team/app.git", "https://example.com/team/app"),
        ("/home/me/app", ""),
        ("../app", ""),
        ("file:///home/me/app", ""),
        ("ext::sh -c s3cret", ""),
    ],
)
def test_a_remote_becomes_an_address_with_no_login(remote, address):
    assert web_address(remote) == address
