"""Sets up the rules for the GPU code of a cell: with its image's packages, archs and drivers."""

from dataclasses import replace

from imagesmith.config.packages import name_in
from imagesmith.config.trial import COMES_WITH_A_BUILD
from imagesmith.frameworks.registry import framework_of_package
from imagesmith.model.cell import Axes
from imagesmith.model.errors import HostError, ImagesmithError
from imagesmith.model.versions import series
from imagesmith.resolve.candidates.planner import Planner
from imagesmith.resolve.cell import Cell, Excluded
from imagesmith.resolve.image_stack import ImageStack, UserPackages
from imagesmith.resolve.session import Session
from imagesmith.resolve.sources import base_has
from imagesmith.resolve.stacks import as_package
from imagesmith.resolve.uv import Resolution
from imagesmith.resolve.wheel_code.judge import ImageSetting
from imagesmith.resolve.wheel_code.rules import WheelRules


def rules_for(
    planned: Cell | Excluded,
    user: UserPackages,
    session: Session,
    planner: Planner,
    driver: str | None,
) -> WheelRules:
    """Returns the rules for all the wheels that the cell's image would install.

    If the cell is excluded, they are for the user's own packages, as other releases may fit.
    """
    axes, target = planned.axes, user.target
    setting = ImageSetting(
        drivers=drivers_by_arch(axes, planner, driver),
        platform=str(target.platform),
        python=series(target.python),
        frameworks=axes.releases,
        cuda=axes.cuda,
        named=[name_in(text) for text in target.files.requirements],
        waivers=planner.matrix.waive,
        env=planner.matrix.env,
    )
    if isinstance(planned, Excluded):
        # With a framework, the tables have said why, and its build would change other wheels.
        return WheelRules(session, target, setting, {} if axes.releases else user.packages)
    try:
        packages, covered = _packages_of_image(planned, user, session, planner)
    except ImagesmithError as error:  # the step that pins the image reports this
        return WheelRules(session, target, setting, {}, is_outage=isinstance(error, HostError))
    return WheelRules(session, target, setting, packages, covered=covered)


def _packages_of_image(
    cell: Cell, user: UserPackages, session: Session, planner: Planner
) -> tuple[Resolution, frozenset[str]]:
    """Returns the packages that a cell installs, and the names of those that frameworks bring."""
    image = ImageStack(cell, planner.base, session)
    added, packages = image.resolve_packages(user, user.target.preferred)
    covered = {name for name in packages if framework_of_package(name)}
    if cell.builds and session.is_trial:  # a guess by names saves a run of uv
        covered |= _guess_at_frameworks(user, packages)
    elif cell.builds:
        for_frameworks = [text for text in added if text not in cell.needs.libraries]
        covered |= image.names_brought_by(for_frameworks, list(packages.values()))
    installed = {}
    for name, package in packages.items():
        if not base_has(as_package(package, "cuda"), cell, planner.base, cell.needs_nvcc):
            installed[name] = package
    return installed, frozenset(covered)


def _guess_at_frameworks(user: UserPackages, packages: Resolution) -> set[str]:
    """Names the packages that usually come with a framework, unless the user asks for them."""
    named = set(map(name_in, user.target.files.requirements))
    return {name for name in packages if COMES_WITH_A_BUILD.fullmatch(name)} - named


def drivers_by_arch(axes: Axes, planner: Planner, driver: str | None) -> dict[int, str | None]:
    """Returns the driver on each arch of an image: the one that is named for it, or this host's."""
    drivers = {}
    for arch in axes.image_archs:
        alone = replace(axes, arch=arch, archs=())
        own_driver = planner.named_driver(alone)
        if not planner.named_driver(axes) and planner.host_driver(alone):
            own_driver = driver
        drivers[arch] = planner.driver_in_effect(alone, own_driver)
    return drivers
