"""Finds the Deployment or Job in a user's Kubernetes manifest, and its containers with a GPU."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from imagesmith._util.text import some, suggest
from imagesmith._util.text_files import read_text
from imagesmith.model import node_labels
from imagesmith.model.errors import InputError
from imagesmith.model.node_labels import Requirement

_KINDS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob")
_REMEDY = "Give the YAML of a Deployment or a Job. For a Helm chart, use --format helm."
_CONTAINER_LISTS = ("containers", "initContainers")

Keys = tuple[str | int, ...]  # the keys and list positions that lead to a value


@dataclass(frozen=True)
class Manifest:
    """One object that makes pods, such as a Deployment."""

    kind: str
    name: str
    fields: dict[str, Any]
    text: str  # as the user wrote it, so that no value changes its type on the way
    template_keys: Keys  # of the pod template
    image_keys: Sequence[Keys]  # of the images to replace
    own_terms: Sequence[Any]  # its own `nodeSelectorTerms`, as they are written
    # It allows a node that meets all the requirements in any one of these lists.
    allowed_nodes: Sequence[Sequence[Requirement]]

    @property
    def runs_to_an_end(self) -> bool:
        """Returns True for a Job or a CronJob, whose work each copy would do again."""
        return self.kind in ("Job", "CronJob")


def read_manifest(path: Path, container_names: Sequence[str]) -> Manifest:
    """Returns the one object in the file that has the named containers, or else asks for a GPU."""
    text = read_text(path, _REMEDY)
    try:
        manifests = []
        for fields, own_text in _objects_in(text):
            if isinstance(fields, dict) and fields.get("kind") in _KINDS:
                manifests.append(_parse_object(fields, own_text, container_names))
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise InputError(f"{path} is not YAML: {problem}", _REMEDY) from None
    except KeyError as error:
        raise InputError(f"{path}: an object lacks the key {error}.", _REMEDY) from None
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a valid manifest ({error}).", _REMEDY) from None
    if not manifests:
        raise InputError(f"{path} has no {', '.join(_KINDS[:-1])} or {_KINDS[-1]}.", _REMEDY)
    manifest = _only_one_with_images(path, manifests, container_names)
    _require_the_named_containers(path, manifest, container_names)
    return manifest


def value_at(fields: Any, keys: Keys) -> Any:
    """Returns the value that the keys lead to, or None if a mapping on the way lacks its key."""
    for key in keys:
        if fields is None:
            break
        fields = fields[key] if isinstance(key, int) else fields.get(key)
    return fields


def _objects_in(text: str) -> Iterator[tuple[Any, str]]:
    """Yields each document, or each item of a List, with the part of the text that holds it."""
    for root in yaml.compose_all(text, yaml.SafeLoader):
        if not isinstance(root, yaml.MappingNode):
            continue
        nodes = [root]
        for key, value in root.value:
            if key.value == "items" and isinstance(value, yaml.SequenceNode):
                nodes = value.value
        for node in nodes:
            start, end = node.start_mark, node.end_mark
            own_text = " " * start.column + text[start.index : end.index].rstrip(" ")
            yield yaml.safe_load(own_text), own_text


def _parse_object(fields: dict[str, Any], text: str, container_names: Sequence[str]) -> Manifest:
    """Reads an object that makes pods. Raises one of Python's own errors if it is malformed."""
    template_keys: Keys = ("spec", "template")
    if fields["kind"] == "CronJob":
        template_keys = ("spec", "jobTemplate", *template_keys)
    pod = value_at(fields, (*template_keys, "spec"))
    if not pod:
        raise KeyError(".".join(map(str, (*template_keys, "spec"))))
    image_keys = []
    for list_name in _CONTAINER_LISTS:
        for index, container in enumerate(pod.get(list_name) or ()):
            is_named = container["name"] in container_names
            if is_named or (not container_names and _asks_for_a_gpu(container)):
                image_keys.append((*template_keys, "spec", list_name, index, "image"))
    terms = value_at(pod, node_labels.KEYS_OF_THE_TERMS) or []
    return Manifest(
        kind=fields["kind"],
        name=str(fields["metadata"]["name"]),
        fields=fields,
        text=text,
        template_keys=template_keys,
        image_keys=image_keys,
        own_terms=terms,
        allowed_nodes=_allowed_nodes(pod, terms),
    )


def _asks_for_a_gpu(container: Any) -> bool:
    """Returns True if a container asks for one of NVIDIA's resources."""
    for part in ("limits", "requests"):
        for resource, count in (value_at(container, ("resources", part)) or {}).items():
            if resource.startswith("nvidia.com/") and str(count) != "0":
                return True
    return False


def _allowed_nodes(pod: Any, terms: Sequence[Any]) -> list[list[Requirement]]:
    """Returns each of the pod's terms as requirements, with its `nodeSelector` and `nodeName`."""
    always = []
    for key, value in (pod.get("nodeSelector") or {}).items():
        always.append(Requirement(key, "In", (str(value),)))
    if pod.get("nodeName"):
        always.append(Requirement(node_labels.NODE_NAME, "In", (pod["nodeName"],)))
    if not terms:
        return [always]
    allowed = []
    for term in terms:
        expressions = list(term.get("matchExpressions") or ())
        expressions += term.get("matchFields") or ()
        if expressions:  # an empty term selects no node
            allowed.append([*always, *map(_parse_expression, expressions)])
    return allowed


def _parse_expression(expression: Any) -> Requirement:
    """Converts an item of `matchExpressions` or `matchFields`."""
    values = tuple(map(str, expression.get("values") or ()))
    return Requirement(str(expression["key"]), str(expression["operator"]), values)


def _only_one_with_images(
    path: Path, manifests: Sequence[Manifest], container_names: Sequence[str]
) -> Manifest:
    """Returns the one object with images to replace. Raises InputError for none or several."""
    with_images = [manifest for manifest in manifests if manifest.image_keys]
    if len(with_images) > 1:
        names = some(f"{manifest.kind} {manifest.name}" for manifest in with_images)
        raise InputError(f"{path} has several objects to place: {names}.", "Give each a file.")
    if with_images:
        return with_images[0]
    if container_names:
        return manifests[0]  # the caller says which containers it has
    message = f"No container in {path} asks for a resource such as nvidia.com/gpu."
    raise InputError(message, "Add that to its limits, or name the container with --container.")


def _require_the_named_containers(path: Path, manifest: Manifest, names: Sequence[str]) -> None:
    """Refuses a name that no container has. With no names, refuses GPUs for different images."""
    pod = value_at(manifest.fields, (*manifest.template_keys, "spec"))
    known_names: list[str] = []
    for list_name in _CONTAINER_LISTS:
        known_names += [str(container["name"]) for container in pod.get(list_name) or ()]
    for name in names:
        if name not in known_names:
            raise InputError(f"{path} has no container '{name}'.", suggest(name, known_names))
    images = {str(value_at(manifest.fields, keys)) for keys in manifest.image_keys}
    if not names and len(images) > 1:
        message = f"In {path}, containers with different images ask for a GPU."
        raise InputError(message, "Name those that get the picked image with --container.")
