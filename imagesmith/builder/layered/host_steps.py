"""Does two build steps without an engine: adding a user, and making the virtual environment.

Users and groups are treated as the `add-user` script and a Dockerfile's COPY treat them.
"""

import posixpath

from imagesmith._util import paths
from imagesmith.builder.layered.changes import ROOT, Changes, Owner
from imagesmith.builder.layered.files import Files
from imagesmith.builder.steps import SITE_PACKAGES, VENV
from imagesmith.model.errors import HostError
from imagesmith.model.versions import series

_USERS = "etc/passwd"
_GROUPS = "etc/group"
_NAME_COLUMN = 0
_ID_COLUMN = 2
_GROUP_ID_COLUMN = 3  # of /etc/passwd only
_FIRST_USER_ID = 1000


def make_venv(changes: Changes, python: str, version: str) -> None:
    """Writes the files of an empty virtual environment for the interpreter at the path `python`."""
    interpreter = f"/{changes.files.resolve(python)}"
    changes.make_folder(SITE_PACKAGES)
    changes.link(f"{VENV}/lib/python{series(version)}", "python3")
    changes.link(f"{VENV}/lib64", "lib")
    changes.link(f"{VENV}/bin/python", interpreter)
    for name in ("python3", f"python{series(version)}"):
        changes.link(f"{VENV}/bin/{name}", "python")

    activate = paths.bundled("dockerfiles") / "steps/activate"
    changes.write(f"{VENV}/bin/activate", activate.read_bytes())
    settings = {
        "home": posixpath.dirname(interpreter),
        "implementation": "CPython",
        "version_info": version,
        "include-system-site-packages": "false",
    }
    text = "".join(f"{name} = {value}\n" for name, value in settings.items())
    changes.write(f"{VENV}/pyvenv.cfg", text.encode())


def add_user(changes: Changes, account: str, folder: str | None) -> None:
    """Adds the user and the group of `account` (USER or USER:GROUP), unless the image has them.

    If `folder` is given and does not exist, it is created with the user as its owner.
    """
    files = changes.files
    user, _, group = account.partition(":")
    if not _find_row(files, _USERS, user):
        name, user_id = _new_name_and_id(files, _USERS, user)
        _append_row(changes, _USERS, f"{name}:x:{user_id}:{user_id}::/home/{name}:/bin/sh")
        if not _find_row(files, _GROUPS, str(user_id)):
            _append_row(changes, _GROUPS, f"{name}:x:{user_id}:")
        _make_owned_folder(changes, f"/home/{name}", (user_id, user_id))

    if group and not _find_row(files, _GROUPS, group):
        name, group_id = _new_name_and_id(files, _GROUPS, group)
        _append_row(changes, _GROUPS, f"{name}:x:{group_id}:")

    if folder and not files.find(folder):
        row = _find_row(files, _USERS, user)
        if row:
            _make_owned_folder(changes, folder, (int(row[_ID_COLUMN]), int(row[_GROUP_ID_COLUMN])))


def owner_of(files: Files, account: str | None) -> Owner:
    """Returns the user id and group id that `COPY --chown=ACCOUNT` gives to files.

    If `account` names no group, the group id is the same number as the user id.
    """
    if not account:
        return ROOT
    user, _, group = account.partition(":")
    user_id = _numeric_id(files, _USERS, user)
    if not group:
        return user_id, user_id
    return user_id, _numeric_id(files, _GROUPS, group)


def _numeric_id(files: Files, table: str, name_or_id: str) -> int:
    """Returns the id of a user or group. Raises if `table` does not have the name."""
    if name_or_id.isdecimal():
        return int(name_or_id)
    row = _find_row(files, table, name_or_id)
    if row:
        return int(row[_ID_COLUMN])
    message = f"The image has no {name_or_id} in /{table}."
    raise HostError(message, "Set `user` in the matrix.", "build-failed")


def _find_row(files: Files, table: str, name_or_id: str) -> list[str] | None:
    """Returns the fields of a user's line in /etc/passwd, or of a group's line in /etc/group."""
    column = _ID_COLUMN if name_or_id.isdecimal() else _NAME_COLUMN
    for line in files.note(table).splitlines():
        row = line.split(":")
        if len(row) > 3 and row[column] == name_or_id:
            return row
    return None


def _new_name_and_id(files: Files, table: str, name_or_id: str) -> tuple[str, int]:
    """Returns the name and id for a new user or group, choosing whichever of them is not given."""
    if not name_or_id.isdecimal():
        return name_or_id, _first_free_id(files)
    if _find_row(files, table, "app"):
        return f"app{name_or_id}", int(name_or_id)
    return "app", int(name_or_id)


def _first_free_id(files: Files) -> int:
    """Returns the lowest id from 1000 on that no user and no group has."""
    number = _FIRST_USER_ID
    while _find_row(files, _USERS, str(number)) or _find_row(files, _GROUPS, str(number)):
        number += 1
    return number


def _append_row(changes: Changes, table: str, line: str) -> None:
    """Adds a line to the end of /etc/passwd or /etc/group."""
    changes.write(table, f"{changes.files.note(table)}{line}\n".encode("latin-1"))


def _make_owned_folder(changes: Changes, folder: str, owner: Owner) -> None:
    """Creates a folder that belongs to `owner`. New folders above it belong to root."""
    changes.make_folder(f"{folder}/..")
    changes.make_folder(folder, owner)
