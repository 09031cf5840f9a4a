"""Real git repositories."""

import subprocess

from tests.wheels import write_files


def git(folder, *words):
    author = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    return subprocess.check_output(["git", "-C", folder, *author, *words], text=True).strip()


def commit(folder, files=None, tag=None):
    """Commits all that is in the folder, which becomes a repository. Returns the commit's hash."""
    write_files(folder, files or {})
    if not (folder / ".git").exists():
        git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", "change")
    if tag:
        git(folder, "tag", tag)
    return git(folder, "rev-parse", "HEAD")
