"""Says which version each named package got, and why a newer one was passed over."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.version import Version

from imagesmith._util.network import Network
from imagesmith._util.text import sentence, some
from imagesmith.config.packages import Packages, name_in
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.resolve.libraries import Misfit
from imagesmith.resolve.needs import Chosen
from imagesmith.resolve.uv import Found, Target, resolve
from imagesmith.resolve.uv_errors import conflict_in

_MOST_INQUIRIES = 8  # each takes a resolution of its own


def chosen_versions(
    files: Packages,
    fixed: Sequence[str],
    free: Found,
    found: Found,
    misfits: Sequence[Misfit],
    resolve_with: Callable[[Sequence[str]], Found],
    target: Target,
    network: Network,
) -> Iterator[Chosen]:
    """`fixed` are the matrix's own pins, and `free` is what all resolves to on any GPU.

    `resolve_with` resolves again, under more constraints.
    """
    folders = [name for name, package in found.items() if package.is_folder]
    own = [text for each in target.metadata.known if each.name in folders for text in each.requires]
    names = dict.fromkeys(map(name_in, [*files.requirements, *own]))
    named = [name for name in names if name in found and name not in folders]
    newest = {} if files.locked else _newest(files, fixed, target, network)
    inquiries = _MOST_INQUIRIES
    for name in named:
        version, latest = found[name].version, newest.get(name)
        if latest is None or Version(Version(latest).public) <= Version(Version(version).public):
            yield Chosen(name, version)
            continue
        why = "Your other packages do not allow it."
        its_own = [misfit for misfit in misfits if misfit.package == name]
        if its_own or (misfits and name in free and free[name].version == latest):
            why = (its_own or misfits)[0].finding.message
        elif (inquiries := inquiries - 1) >= 0:
            try:
                resolve_with([f"{name}=={latest}"])
                why = "It would hold another of your packages back, or the lock has this one."
            except UnsatisfiableError as error:
                why = sentence(conflict_in(error, name) or why)
        yield Chosen(name, version, latest, why)


def _newest(
    files: Packages, fixed: Sequence[str], target: Target, network: Network
) -> dict[str, str]:
    """Finds the newest release that each requirement allows, whatever the others need."""
    texts = [text for text in files.requirements if not Requirement(text).url]
    try:
        alone = resolve(
            texts, replace(target, dependencies=False), network, [*files.constraints, *fixed]
        )
    except UnsatisfiableError:
        return {}
    return {package.name: package.version for package in alone}


def summary(chosen: Sequence[Chosen]) -> str:
    lines = ["Chosen: " + some((f"{each.name} {each.version}" for each in chosen), 12) + "."]
    lines += [f"  Not {each.name} {each.newest}: {each.why}" for each in chosen if each.newest]
    return "\n".join(lines)
