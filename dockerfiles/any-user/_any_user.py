"""Lets Python programs run under any user id, also with a read-only root and a writable /tmp.

any-user.pth calls `adapt` as Python starts. A user with a name and a writable home is left alone.
"""

import contextlib
import os
import pwd


def adapt() -> None:
    """Gives this process a writable home and a user name, if it lacks either."""
    home = os.path.expanduser("~")
    if not os.access(home, os.W_OK):
        with contextlib.suppress(OSError):  # /tmp cannot be written either
            os.environ["HOME"] = _temporary_home(home)
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        _name_the_user()


def _temporary_home(real_home: str) -> str:
    """Makes a home in the temporary folder, with links to what the real home holds.

    So models and settings in the image are still found, and new caches can be written beside them.
    """
    home = os.path.join(os.environ.get("TMPDIR") or "/tmp", f"home-{os.getuid()}")
    os.makedirs(home, 0o700, exist_ok=True)
    if os.lstat(home).st_uid != os.getuid():
        raise PermissionError(home)
    for folder in (".cache", ".config", ""):
        if real_home != "/" or folder:  # a container's unknown user has the root as its home
            _link_entries(os.path.join(real_home, folder), os.path.join(home, folder))
    return home


def _link_entries(source: str, target: str) -> None:
    """Puts a link in `target` to each entry of the folder `source`, unless the name is taken."""
    if not os.access(source, os.R_OK | os.X_OK):
        return
    os.makedirs(target, exist_ok=True)
    for name in os.listdir(source):
        with contextlib.suppress(FileExistsError):
            os.symlink(os.path.join(source, name), os.path.join(target, name))


def _name_the_user() -> None:
    """Makes `getpass` and `pwd` answer for a user id that /etc/passwd does not list."""
    name = os.environ.setdefault("USER", f"user{os.getuid()}")
    home = os.environ.get("HOME", "/")
    entry = pwd.struct_passwd((name, "x", os.getuid(), os.getgid(), "", home, "/bin/sh"))
    look_up = pwd.getpwuid

    def getpwuid(user_id: int) -> pwd.struct_passwd:
        return entry if user_id == entry.pw_uid else look_up(user_id)

    pwd.getpwuid = getpwuid
