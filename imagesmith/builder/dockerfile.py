"""Writes a build plan as a Dockerfile. Pure."""

import hashlib
import json
import re
import shlex
from collections.abc import Mapping, Sequence

from imagesmith.builder import steps
from imagesmith.config.build_inputs import SECRETS_FOLDER
from imagesmith.config.context_files import MARK
from imagesmith.config.extras import Extension
from imagesmith.config.own_dockerfile import quoted
from imagesmith.engine.secrets import SECRET_MOUNTS
from imagesmith.model.healthcheck import Healthcheck
from imagesmith.model.labels import BASE_NAME_LABEL
from imagesmith.model.platform import AMD64
from imagesmith.model.versions import series

_LINE_WIDTH = 100
_TMPFS_MOUNT = "--mount=type=tmpfs,target=/run"  # mounts below a tmpfs leave no trace in the layer
_TOOLS_MOUNTS = (
    f"{_TMPFS_MOUNT} --mount=type=bind,from=tools,source=/out/opt/tools,target=/run/tools"
)
# In a RUN line, an engine could take these for a flag, a list, a comment, a here-document, or the
# continuation of the line.
_DOCKERFILE_SYNTAX = re.compile(r"^\s*[-\[#]|<<|\\\s*$")


def dockerfile(plan: steps.BuildPlan) -> str:
    """Returns the text of the Dockerfile that builds the plan."""
    stages = [stage_text(stage, plan.offline) for stage in plan.stages]
    return "\n".join([_header(plan), *stages])


def stage_text(stage: steps.Stage, offline: bool) -> str:
    """Returns the Dockerfile text of one stage: its comment, its FROM line and its steps."""
    lines = [f"# {line}" for line in stage.comment.splitlines()]
    if stage.name:
        lines.append(f"FROM {stage.parent} AS {stage.name}")
    else:
        lines.append(f"FROM {stage.parent}")
    lines += [_step_text(step, offline) for step in stage.steps]
    return "\n".join(lines) + "\n"


def changes_text(key: str) -> str:
    """Returns final stages that export how the stage `after` differs from the stage `before`."""
    run = _run(
        f"{_TMPFS_MOUNT} {_script_mount('export-changes')}",
        "--mount=type=bind,from=before,target=/run/before",
        "--mount=type=bind,from=after,target=/run/after",
        f"sh /run/export-changes /run/before /run/after /.changes # {key}",
    )
    return f"FROM before AS changes\n{run}\n\nFROM scratch\nCOPY --from=changes /.changes/ /\n"


def _header(plan: steps.BuildPlan) -> str:
    """Returns the comments at the top of the Dockerfile, and the ARG that names the base."""
    lines = [f"# {plan.description}."]
    if plan.offline:
        lines.append(f"# {MARK}. It builds with no network.")
    else:
        lines.append(f"# {MARK}. scripts/network describes the two secrets, which are optional.")
    platform = plan.base.platform
    if platform != AMD64:
        lines.append(
            f"# Build it on {platform.name}, or with --platform {platform} under emulation."
        )
    lines.append(f"ARG BASE={plan.base.name}")
    return "\n".join(lines) + "\n"


def _step_text(step: steps.Step, offline: bool) -> str:
    """Returns the Dockerfile instructions that do one step."""
    match step:
        case steps.InstallDebs():
            return _install_debs_text(step)
        case steps.InstallJetPack(l4t, cuda, packages):
            arguments = shlex.join([series(l4t), cuda, *packages])
            command = f"sh /opt/scripts/install-jetpack {arguments}"
            return _run(SECRET_MOUNTS, _bind_mount("scripts", "/opt/scripts"), command)
        case steps.InstallConda(role):
            command = f"sh /opt/conda/install-conda /opt/conda/{role}.sha256 /opt/{role}"
            return f"COPY locks/{role}.sha256 /opt/conda/\n" + _run(SECRET_MOUNTS, command)
        case steps.InstallEnvironment(replaced, digest):
            command = shlex.join(["sh", "/run/install-environment", *replaced])
            mounts = _script_mount("install-environment"), _bind_mount("conda", "/run/conda")
            return _run(_TOOLS_MOUNTS, *mounts, f"{command} # {digest}")
        case steps.InstallUv(python):
            pip = f"{shlex.quote(python)} -m pip install --require-hashes"
            command = f". /opt/pip/network && {pip} --target /out/opt/tools -r /opt/pip/uv.txt"
            return "COPY scripts/network locks/uv.txt /opt/pip/\n" + _run(SECRET_MOUNTS, command)
        case steps.InstallWheels():
            return _install_wheels_text(step, offline)
        case steps.InstallBuiltWheel():
            return _install_built_wheel_text(step)
        case steps.InstallModel(model):
            model_mount = _bind_mount(step.folder, "/run/model")
            command = f"sh /run/install-model {shlex.quote(model.target)}"
            return _run(_TOOLS_MOUNTS, _script_mount("install-model"), model_mount, command)
        case steps.LinkToolkit():
            return _run(_TOOLS_MOUNTS, _script_mount("link-toolkit"), "sh /run/link-toolkit")
        case steps.RunScript(name):
            command = f"{steps.VENV}/bin/python -B /opt/prepare/{name}"
            return _run(_bind_mount("prepare", "/opt/prepare"), command)
        case steps.BuildTorch():
            return _build_torch_text(step)
        case steps.BuildExtension(extension, config_settings):
            return _build_extension_text(extension, _config_flags(config_settings), offline)
        case steps.LoadExtensions(modules, extensions):
            arguments = shlex.join([",".join(modules), *extensions])
            command = f"python -B /run/load-extensions {arguments}"
            return _run(_TOOLS_MOUNTS, _script_mount("load-extensions"), command)
        case steps.BuildPackage():
            return _build_package_text(step)
        case steps.PreferInstalled(folder):
            return _run_shell_script("prefer-installed", [folder])
        case steps.Remove(parent, pattern):
            find = shlex.join(["find", f"{parent}/", "-maxdepth", "1", "-iname", pattern])
            return f"RUN {find} -exec rm -r {{}} +"
        case steps.AddUser(user, user_folder):
            return _run_shell_script("add-user", [user, user_folder] if user_folder else [user])
        case steps.Run():
            return _command_text(step, offline)
        case steps.Copy():
            return _copy_text(step)
        case steps.Unpack(archive):
            return f"ADD {archive} /"
        case steps.SetEnv():
            return _env_text(step)
        case steps.SetLabels():
            return _labels_text(step)
        case steps.SetUser(user):
            return f"USER {quoted(user)}"
        case steps.SetCommand(command):
            return f"CMD {_json_list(command)}"
        case steps.SetEntrypoint(command):
            return f"ENTRYPOINT {_json_list(command)}"
        case steps.SetWorkdir(folder):
            return f"WORKDIR {folder}"
        case steps.Expose(ports):
            return f"EXPOSE {' '.join(ports)}"
        case steps.SetHealthcheck(healthcheck):
            return _healthcheck_text(healthcheck)


def _install_debs_text(step: steps.InstallDebs) -> str:
    """Returns the RUN instruction that installs apt packages, at their locked versions if any."""
    mounts = [f"{_TMPFS_MOUNT} {_bind_mount('scripts', '/run/scripts')}", SECRET_MOUNTS]
    command = f"sh /run/scripts/install-debs {shlex.join(step.packages)}"
    if step.lock:
        mounts.append(_bind_mount(f"locks/{step.lock}", f"/run/{step.lock}"))
        digest = hashlib.sha256(" ".join(step.versions).encode()).hexdigest()[:16]
        command = f"LOCK=/run/{step.lock} {command} # {digest}"
    return _run(*mounts, command)


def _install_wheels_text(step: steps.InstallWheels, offline: bool) -> str:
    """Returns the RUN instruction that installs a locked set of Python packages."""
    wheels = step.wheels
    if offline or wheels.are_fetched:
        source_mounts = _bind_mount(f"wheels/{wheels.name}", "/run/wheels")
    else:
        source_mounts = f"{SECRET_MOUNTS} --mount=type=cache,target=/run/uv"
    lock = f"/run/{wheels.name}.txt"
    command = f"sh /run/tools/install-wheels {lock}"
    if wheels.torch_index:
        command = f"TORCH_BUILD={wheels.torch_index} {command}"
    if step.new_venv:
        command = f"NEW_VENV={shlex.quote(step.new_venv)} {command}"
    if wheels.layer == "source":
        command += " --no-build-isolation"
    lines = [_TOOLS_MOUNTS, source_mounts, _bind_mount(f"locks/{wheels.name}.txt", lock), command]
    if step.python:
        lines.append(f"    --python {shlex.quote(step.python)} --target {step.target}")
    return _run(*lines) + f" # {wheels.digest}"


def _install_built_wheel_text(step: steps.InstallBuiltWheel) -> str:
    """Returns the RUN instruction that installs a wheel from a stage or from the build context."""
    if step.stage:
        mount = f"--mount=type=bind,from={step.stage},source=/opt/wheel,target=/opt/wheel"
    else:
        mount = _bind_mount("wheel", "/opt/wheel")
    python = f"{steps.VENV}/bin/python"
    install = "/run/tools/bin/uv pip install --no-cache --no-config --no-deps"
    return _run(
        _TOOLS_MOUNTS,
        mount,
        f"{install} --python {python} /opt/wheel/*.whl",
        f"&& {{ {python} -m compileall -qq {steps.SITE_PACKAGES} || true; }}",
    )


def _build_torch_text(step: steps.BuildTorch) -> str:
    """Returns the RUN instruction that builds torch from source into /opt/wheel."""
    variables = f'PATH="{steps.VENV}/bin:$PATH"'
    if step.commit:
        variables += f" TORCH_COMMIT={step.commit}"
    command = f"sh /opt/jetson/build-torch {shlex.join([step.version, '/opt/wheel', *step.edits])}"
    scripts_mount = _bind_mount("jetson", "/opt/jetson")
    return _run(_TOOLS_MOUNTS, SECRET_MOUNTS, scripts_mount, variables, command)


def _build_extension_text(extension: Extension, flags: str, offline: bool) -> str:
    """Returns the instructions that compile an extension, from its folder or its locked source."""
    command = f"{_shell_assignments(dict(extension.env))}sh /run/build-package"
    script_mount = _script_mount("build-package")
    if extension.folder:
        folder = f"/opt/src/{extension.name}"
        run = _run(_TOOLS_MOUNTS, script_mount, f"{command} {folder}{flags}")
        return f"COPY extensions/{extension.name} {folder}\n{run}"

    lock = f"extension-{extension.name}.txt"
    source_mounts = _bind_mount("wheels/extensions", "/run/wheels") if offline else SECRET_MOUNTS
    command += f" --no-binary :all: --require-hashes -r /opt/src/{lock}{flags}"
    run = _run(_TOOLS_MOUNTS, source_mounts, script_mount, command)
    return f"COPY locks/{lock} /opt/src/\n{run}"


def _build_package_text(step: steps.BuildPackage) -> str:
    """Returns the instructions that copy a package's source from the context, and build it."""
    source = f"/opt/src/{step.source}"
    requirement = source
    if step.subdirectory:
        requirement = f"{step.name} @ file://{source}#subdirectory={step.subdirectory}"
    env = {**step.env, "TOOLS": f"{steps.BUILD_TOOLS}/{step.name}", "VERSION": step.version}
    command = f"{_shell_assignments(env)}sh /run/build-package {shlex.quote(requirement)}"
    command += _config_flags(step.config_settings)
    run = _run(_TOOLS_MOUNTS, _script_mount("build-package"), command)
    return f"COPY sources/{step.source} {source}\n{run}"


def _config_flags(settings: Sequence[str]) -> str:
    """Returns uv's flags that hand settings to a build backend, each after a space."""
    return "".join(f" --config-setting={shlex.quote(setting)}" for setting in settings)


def _copy_text(step: steps.Copy) -> str:
    """Returns a COPY instruction. The paths are written as JSON if any has unusual characters."""
    words = ["COPY"]
    if step.stage:
        words.append(f"--from={step.stage}")
    if step.owner:
        words.append(f"--chown={step.owner}")
    paths = [*step.sources, step.target]
    if all(re.fullmatch(r"[\w./*+-]+", path) for path in paths):
        words += paths
    else:
        words.append(_json_list(paths))
    return " ".join(words)


def _env_text(step: steps.SetEnv) -> str:
    """Returns the ENV instruction that extends the search paths and sets the step's variables."""
    pairs = []
    if step.path:
        pairs.append(f"PATH={':'.join(step.path)}:$PATH")
    for folder in step.library_path:
        pairs.append(f"LD_LIBRARY_PATH=$LD_LIBRARY_PATH:{folder}")
    return _wrap_pairs("ENV", pairs + _quoted_pairs(step.variables))


def _labels_text(step: steps.SetLabels) -> str:
    """Returns the LABEL instruction of a step, with the ARG that the base's name needs."""
    pairs = _quoted_pairs(step.labels)
    if not step.with_base_name:
        return _wrap_pairs("LABEL", pairs)
    return "ARG BASE\n" + _wrap_pairs("LABEL", [f"{BASE_NAME_LABEL}={steps.BASE}", *pairs])


def _command_text(step: steps.Run, offline: bool) -> str:
    """Returns the RUN instruction of a command. The user's get their secrets, and the host's CA."""
    if not step.key or (offline and not step.secrets):
        return f"RUN {_user_command_text(step.command)}"
    runner = f"{SECRETS_FOLDER}/.run"
    mounts = [
        f"--mount=type=tmpfs,target={SECRETS_FOLDER}",
        _bind_mount(steps.COMMAND_RUNNER, runner),
    ]
    if not offline:
        mounts.append("--mount=type=secret,id=ca --mount=type=secret,id=proxies")
    mounts += [f"--mount=type=secret,id={name},required=true" for name in step.secrets]

    start = [f"{steps.VENV}/bin/python", "-IBS", runner, *step.secrets, "--"]
    if not isinstance(step.command, str):
        return _run(*mounts, _json_list([*start, *step.command]))
    if step.command.isprintable() and "<<" not in step.command:  # $0 is the base's SHELL
        return _run(*mounts, f'{shlex.join(start)} "$0" -c {shlex.quote(step.command)}')
    return _run(*mounts, _json_list([*start, "/bin/sh", "-c", step.command]))


def _healthcheck_text(healthcheck: Healthcheck) -> str:
    """Returns the HEALTHCHECK instruction, with a flag for each setting that is given."""
    kind, *command = healthcheck.test
    if kind == "NONE":
        return "HEALTHCHECK NONE"
    times = {
        "interval": healthcheck.interval,
        "timeout": healthcheck.timeout,
        "start-period": healthcheck.start_period,
    }
    words = ["HEALTHCHECK"]
    for name, nanoseconds in times.items():
        if nanoseconds:
            seconds = f"{nanoseconds / 1e9:.3f}".removesuffix(".000")
            words.append(f"--{name}={seconds}s")
    if healthcheck.retries:
        words.append(f"--retries={healthcheck.retries}")
    words += ["CMD", _user_command_text(command[0] if kind == "CMD-SHELL" else command)]
    return " ".join(words)


def _user_command_text(command: str | Sequence[str]) -> str:
    """Returns a user's command as it is written after RUN, or after HEALTHCHECK's CMD.

    A shell line that an engine could take for Dockerfile syntax is written as a JSON list.
    """
    if not isinstance(command, str):
        return _json_list(command)
    if command.isprintable() and not _DOCKERFILE_SYNTAX.search(command):
        return command
    return _json_list(["/bin/sh", "-c", command])


def _run_shell_script(name: str, arguments: Sequence[str]) -> str:
    """Returns a RUN instruction that mounts one of our scripts from steps/, and runs it with sh."""
    mounts = f"{_TMPFS_MOUNT} {_script_mount(name)}"
    return _run(mounts, f"sh /run/{name} {shlex.join(arguments)}")


def _run(*lines: str) -> str:
    """Returns a RUN instruction that continues over these lines."""
    return _multiline_instruction("RUN", lines)


def _wrap_pairs(keyword: str, pairs: Sequence[str]) -> str:
    """Returns an ENV or LABEL instruction, with as many NAME=VALUE pairs on a line as fit."""
    lines: list[str] = []
    for pair in pairs:
        if lines and len(f"{keyword} {lines[-1]} {pair} \\") <= _LINE_WIDTH:
            lines[-1] += f" {pair}"
        else:
            lines.append(pair)
    return _multiline_instruction(keyword, lines)


def _multiline_instruction(keyword: str, lines: Sequence[str]) -> str:
    """Returns an instruction whose lines are joined by backslashes, and aligned after `keyword`."""
    indent = " " * len(f"{keyword} ")
    return f"{keyword} " + f" \\\n{indent}".join(lines)


def _script_mount(name: str) -> str:
    """Returns the flag that mounts one of our scripts from steps/ at /run/NAME."""
    return _bind_mount(f"steps/{name}", f"/run/{name}")


def _bind_mount(source: str, target: str) -> str:
    """Returns the flag of RUN that mounts a path of the build context at `target`."""
    return f"--mount=type=bind,source={source},target={target}"


def _shell_assignments(env: Mapping[str, str]) -> str:
    """Returns "NAME=VALUE " for each variable, quoted for a shell, to put before a command."""
    return "".join(f"{name}={shlex.quote(value)} " for name, value in env.items())


def _quoted_pairs(values: Mapping[str, str]) -> list[str]:
    """Returns NAME=VALUE for each item, with the value quoted for a Dockerfile."""
    return [f"{name}={quoted(value)}" for name, value in values.items()]


def _json_list(words: Sequence[str]) -> str:
    """Returns the words in the JSON form of a Dockerfile instruction."""
    return json.dumps(list(words))
