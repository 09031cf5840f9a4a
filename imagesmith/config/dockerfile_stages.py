"""Follows a Dockerfile's stages from the last, to find what that stage is built from. Pure."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from imagesmith.config.build_inputs import IMAGE_SCHEME
from imagesmith.config.dockerfile_syntax import (
    DECLARATION,
    FROM_OPTION,
    Instruction,
    expand,
    variables_in,
)
from imagesmith.model.platform import Platform, host_platform


@dataclass(frozen=True)
class Stage:
    """A FROM, with the instructions that follow it."""

    name: str  # in lower case; empty if the stage has none
    instructions: tuple[Instruction, ...]
    lines: range


@dataclass(frozen=True)
class Use:
    """A place where a Dockerfile takes files from an image, or from a named context."""

    instruction: Instruction
    word: str  # as the instruction has it
    source: str  # an image's name, or else the context's folder or address
    context: str | None = None  # the context's name, unless the source is an image
    replaced_stage: Stage | None = None  # a named context takes the place of the whole stage


@dataclass
class Needs:
    """What building the last stage takes."""

    uses: list[Use] = field(default_factory=list)
    arguments: set[str] = field(default_factory=set)  # the names that can make a difference
    has_unknown_base: bool = False  # a FROM has an expression that only the builder can fill in

    @property
    def images(self) -> list[str]:
        """Returns the names of the images that are used."""
        return list(dict.fromkeys(use.source for use in self.uses if not use.context))

    @property
    def contexts(self) -> dict[str, str]:
        """Returns the folder or the address of each named context that is used, by its name."""
        return {use.context: use.source for use in self.uses if use.context}


def split_into_stages(instructions: Sequence[Instruction], line_count: int) -> list[Stage]:
    """Returns a Dockerfile's stages. What stands before the first FROM is in none of them."""
    starts = [index for index, each in enumerate(instructions) if each.name == "FROM"]
    stages = []
    for start, end in zip(starts, [*starts[1:], len(instructions)], strict=False):
        first = instructions[start]
        end_line = instructions[end].lines[0] if end < len(instructions) else line_count
        name = "".join(first.words[2:3]).lower()  # after AS
        stages.append(Stage(name, tuple(instructions[start:end]), range(first.lines[0], end_line)))
    return stages


def declared_names(instructions: Sequence[Instruction]) -> set[str]:
    """Returns the names that the instructions declare with ARG."""
    return {name for name, _ in _declarations(instructions)}


def _declarations(instructions: Sequence[Instruction]) -> list[tuple[str, str]]:
    """Returns each name that an ARG declares, with `=DEFAULT` or else an empty text."""
    declarations = []
    for instruction in instructions:
        if instruction.name == "ARG":
            declarations += DECLARATION.findall(instruction.arguments)
    return declarations


class StageWalker:
    """Finds the needs of a Dockerfile's last stage. As in a builder, unused stages do not count."""

    def __init__(
        self,
        preamble: Sequence[Instruction],
        stages: Sequence[Stage],
        contexts: Mapping[str, str],
        build_arguments: Mapping[str, str],
        platform: Platform,
    ) -> None:
        """Takes in `preamble` the instructions before the first FROM."""
        self._preamble = _declarations(preamble)
        self._stages = stages
        self._contexts = {_short_name(name): (name, source) for name, source in contexts.items()}
        self._variables = _platform_variables(platform)
        for name, assignment in self._preamble:
            if name in build_arguments:
                self._variables[name] = build_arguments[name]
            elif assignment:
                self._variables[name] = expand(assignment[1:], self._variables)
        self._needs = Needs()
        self._needed_stages = {len(stages) - 1}

    def needs(self) -> Needs:
        """Returns the images, contexts and arguments that the last stage depends on."""
        for index in reversed(range(len(self._stages))):  # a stage can use only earlier ones
            if index in self._needed_stages:
                self._visit(index)
        for name, assignment in reversed(self._preamble):
            if name in self._needs.arguments:
                self._needs.arguments |= variables_in(assignment)
        self._needs.uses.sort(key=lambda use: use.instruction.lines[0])
        return self._needs

    def _visit(self, index: int) -> None:
        """Records what one stage uses."""
        stage = self._stages[index]
        first = stage.instructions[0]
        if stage.name in self._contexts:
            self._add_use(first, stage.name, stage.name, stage)
            return
        self._needs.arguments |= declared_names(stage.instructions) | variables_in(first.arguments)
        base = "".join(first.words[:1])
        self._follow(first, base, expand(base, self._variables), index)
        for instruction in stage.instructions:
            for option in filter(None, map(FROM_OPTION.match, instruction.flags)):
                self._follow(instruction, option[2], option[2], index)

    def _follow(self, instruction: Instruction, word: str, name: str, index: int) -> None:
        """Records that the stage at `index` uses the stage, context or image with this name."""
        earlier_stages = {stage.name: number for number, stage in enumerate(self._stages[:index])}
        if "$" in name:
            self._needs.has_unknown_base = True
            self._needed_stages.update(range(index))
        elif name and name.lower() in earlier_stages:
            self._needed_stages.add(earlier_stages[name.lower()])
        elif name.isdecimal():
            self._needed_stages.add(int(name))
        elif name and name.lower() != "scratch":
            self._add_use(instruction, word, name)

    def _add_use(
        self, instruction: Instruction, word: str, name: str, replaced_stage: Stage | None = None
    ) -> None:
        """Records the use of the named context that is called `name`, or else of that image."""
        context, source = self._contexts.get(_short_name(name), (None, name))
        if source.startswith(IMAGE_SCHEME):
            context, source = None, source.removeprefix(IMAGE_SCHEME)
        self._needs.uses.append(Use(instruction, word, source, context, replaced_stage))


def _short_name(name: str) -> str:
    """Returns the form in which BuildKit compares a context's name with an image's or a stage's."""
    return re.sub(r"^docker\.io/(library/)?|:latest$", "", name.lower())


def _platform_variables(platform: Platform) -> dict[str, str]:
    """Returns the arguments that a builder sets itself, such as TARGETARCH."""
    variables = {}
    for prefix, name in (("TARGET", str(platform)), ("BUILD", str(host_platform()))):
        system, _, architecture = name.partition("/")
        variables[f"{prefix}PLATFORM"] = name
        variables[f"{prefix}OS"] = system
        variables[f"{prefix}ARCH"] = architecture
    return variables
