"""Reads a user's Dockerfile, and fills in its arguments and the images that it is built from."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from imagesmith._util.text import suggest
from imagesmith._util.text_files import read_text
from imagesmith.config.build_inputs import SshAgent
from imagesmith.config.dockerfile_stages import (
    Needs,
    Stage,
    StageWalker,
    Use,
    declared_names,
    split_into_stages,
)
from imagesmith.config.dockerfile_syntax import (
    DECLARATION,
    FROM_OPTION,
    Instruction,
    escape_of,
    instructions_in,
)
from imagesmith.model.errors import InputError
from imagesmith.model.platform import Platform, host_platform


@dataclass(frozen=True)
class OwnDockerfile:
    """A user's Dockerfile, with what its build is given beside the arguments and the secrets."""

    path: Path
    context: Path
    text: str
    preamble: tuple[Instruction, ...]  # before the first FROM
    stages: tuple[Stage, ...]  # the last one is the image
    arguments: frozenset[str]  # the names that the whole file declares with ARG
    target: str | None = None
    contexts: Mapping[str, str] = field(default_factory=dict, hash=False)  # each source by name
    ssh: tuple[SshAgent, ...] = ()
    platform: Platform = field(default_factory=host_platform)

    @property
    def escape(self) -> str:
        """Returns the character with which the file escapes others, and continues a line."""
        return escape_of(self.text)

    def up_to(self, target: str) -> "OwnDockerfile":
        """Returns the file without the stages after `target`. Raises if there is no such stage."""
        names = [stage.name for stage in self.stages]
        if target not in names:
            named = list(filter(None, names))
            remedy = suggest(target, named) if named else "Name a stage with FROM IMAGE AS NAME."
            raise InputError(f"{self.path} has no stage '{target}'.", remedy)
        return replace(self, stages=self.stages[: names.index(target) + 1], target=target)

    def needs(self, build_arguments: Mapping[str, str]) -> Needs:
        """Returns the images, contexts and arguments that a build with these arguments uses."""
        stages, contexts = self.stages, self.contexts
        return StageWalker(self.preamble, stages, contexts, build_arguments, self.platform).needs()

    def filled(self, build_arguments: Mapping[str, str], image_names: Mapping[str, str]) -> str:
        """Returns the text, up to the target's end, with new defaults for its arguments.

        `image_names` has the image to take in place of each image or folder that the file uses.
        """
        lines = [f"{line}\n" for line in self.text.rstrip("\n").split("\n")]
        new_texts = self._with_new_defaults(build_arguments)
        uses = [use for use in self.needs(build_arguments).uses if use.source in image_names]
        for use in uses:
            text = new_texts.get(use.instruction, use.instruction.arguments)
            new_texts[use.instruction] = _with_image(text, use, image_names[use.source])
        for instruction, text in new_texts.items():
            if text != instruction.arguments:
                _replace_lines(lines, instruction.lines, f"{instruction.name} {text}")
        for use in uses:
            if stage := use.replaced_stage:
                _replace_lines(lines, stage.lines, f"FROM {image_names[use.source]} AS {use.word}")
        return "".join(lines[: self.stages[-1].lines.stop])

    def _with_new_defaults(self, build_arguments: Mapping[str, str]) -> dict[Instruction, str]:
        """Returns the text after each ARG, with the build's values as the defaults."""

        def with_new_default(declaration: re.Match[str]) -> str:
            """Returns one declaration. Only a flag can give a value that has a line break."""
            value = build_arguments.get(declaration[1])
            if value is None or re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
                return declaration[0]
            return f"{declaration[1]}={quoted(value, self.escape)}"

        instructions = list(self.preamble)
        for stage in self.stages:
            instructions += stage.instructions
        texts = {}
        for instruction in instructions:
            if instruction.name == "ARG":
                texts[instruction] = DECLARATION.sub(with_new_default, instruction.arguments)
        return texts


def _with_image(text: str, use: Use, image: str) -> str:
    """Returns the text after an instruction's name, with `image` where the use has its word."""
    if use.instruction.name == "FROM":
        return " ".join([*use.instruction.flags, image, *use.instruction.words[1:]])
    for flag in use.instruction.flags:
        option = FROM_OPTION.match(flag)
        if option and option[2] == use.word:
            new_flag = option[1] + image + flag[option.end() :]
            start = re.search(re.escape(flag) + r"(?!\S)", text)
            if start:
                text = text[: start.start()] + new_flag + text[start.end() :]
    return text


def _replace_lines(lines: list[str], numbers: range, text: str) -> None:
    """Puts one line in place of several. The other lines keep their numbers."""
    for number in numbers:
        lines[number] = "\n"
    lines[numbers[-1]] = f"{text}\n"  # the body of a here-document must follow at once


def quoted(value: str, escape: str = "\\") -> str:
    """Quotes a value of ARG, ENV or LABEL, so that nothing is expanded."""
    if re.fullmatch(r"[\w.,:/=+@-]+", value, re.ASCII):
        return value
    for special in (escape, '"', "$"):
        value = value.replace(special, escape + special)
    return f'"{value}"'


def read_dockerfile(path: Path, context: Path | None, root: Path) -> OwnDockerfile:
    """Reads a Dockerfile.

    The default `context` is the file's folder, unless more of what the file copies lies in `root`.
    """
    text = read_text(path, "Name a Dockerfile.")
    instructions = tuple(instructions_in(text))
    stages = split_into_stages(instructions, len(text.rstrip("\n").split("\n")))
    if not stages:
        raise InputError(f"{path} has no FROM.", "Name a Dockerfile.")
    if context is None:
        context = max(path.parent, root, key=partial(_count_copied_paths, instructions))
    if not context.is_dir():
        raise InputError(
            f"The project {context} is not a folder.", "Name the folder to build from."
        )
    preamble = instructions[: instructions.index(stages[0].instructions[0])]
    arguments = frozenset(declared_names(instructions))
    return OwnDockerfile(path, context, text, preamble, tuple(stages), arguments)


def _count_copied_paths(instructions: Sequence[Instruction], folder: Path) -> int:
    """Counts the sources of COPY and ADD that exist in `folder`."""
    count = 0
    for instruction in instructions:
        if instruction.name in ("COPY", "ADD") and "--from=" not in instruction.arguments:
            for word in instruction.words[:-1]:
                count += (folder / word.strip('[]",').lstrip("/")).exists()
    return count
