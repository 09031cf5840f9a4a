"""Users and groups in an image, as the `add-user` script and COPY treat them."""

from itertools import count

from imagesmith.builder.layered.changes import Changes, Owner
from imagesmith.builder.layered.files import Files
from imagesmith.model.errors import HostError

_USERS, _GROUPS = "etc/passwd", "etc/group"


def add_user(changes: Changes, account: str, folder: str | None) -> None:
    files = changes.files
    user, _, group = account.partition(":")
    if not _row(files, _USERS, user):
        name, number = _name_and_id(files, _USERS, user)
        _append(changes, _USERS, f"{name}:x:{number}:{number}::/home/{name}:/bin/sh")
        if not _row(files, _GROUPS, str(number)):
            _append(changes, _GROUPS, f"{name}:x:{number}:")
        _own_folder(changes, f"/home/{name}", (number, number))
    if group and not _row(files, _GROUPS, group):
        name, number = _name_and_id(files, _GROUPS, group)
        _append(changes, _GROUPS, f"{name}:x:{number}:")
    if folder and not files.find(folder) and (row := _row(files, _USERS, user)):
        _own_folder(changes, folder, (int(row[2]), int(row[3])))


def owner_of(files: Files, account: str | None) -> Owner:
    """With no group named, COPY takes the user's number for it."""
    if not account:
        return 0, 0
    user, _, group = account.partition(":")
    number = _id(files, _USERS, user)
    return number, _id(files, _GROUPS, group) if group else number


def _id(files: Files, table: str, word: str) -> int:
    if word.isdecimal():
        return int(word)
    if row := _row(files, table, word):
        return int(row[2])
    message = f"The image has no {word} in /{table}."
    raise HostError(message, "Set `user` in the matrix.", "build-failed")


def _row(files: Files, table: str, word: str) -> list[str] | None:
    rows = (line.split(":") for line in files.note(table).splitlines())
    column = 2 if word.isdecimal() else 0
    return next((row for row in rows if len(row) > 3 and row[column] == word), None)


def _name_and_id(files: Files, table: str, word: str) -> tuple[str, int]:
    if word.isdecimal():
        return f"app{word}" if _row(files, table, "app") else "app", int(word)
    free = (n for n in count(1000) if not any(_row(files, t, str(n)) for t in (_USERS, _GROUPS)))
    return word, next(free)


def _append(changes: Changes, table: str, line: str) -> None:
    changes.write(table, f"{changes.files.note(table)}{line}\n".encode("latin-1"))


def _own_folder(changes: Changes, folder: str, owner: Owner) -> None:
    changes.folder(f"{folder}/..")
    changes.folder(folder, owner)
