"""The decorator that every function of the API has."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from inspect import Parameter, Signature
from typing import Any, ParamSpec, TypeVar, get_args

from imagesmith.model.errors import InputError, as_error

_Arguments = ParamSpec("_Arguments")
_Answer = TypeVar("_Answer")

_MAY_BE_EMPTY = ("reason", "password", "image", "target", "old", "new", "reference")


def command(function: Callable[_Arguments, _Answer]) -> Callable[_Arguments, _Answer]:
    """Makes a function part of the API.

    If the function takes `**options: Unpack[Group]`, then `help` and `inspect.signature` show each
    keyword of the group, and any other keyword is a TypeError. An empty string is refused: an
    unset variable gives one, and it could switch a check off. An OSError becomes a HostError.
    """
    return _wrap(function, refuses_empty_values=True)


def command_with_optional_values(
    function: Callable[_Arguments, _Answer],
) -> Callable[_Arguments, _Answer]:
    """Makes a function part of the API as `command` does, but lets empty strings through."""
    return _wrap(function, refuses_empty_values=False)


def _wrap(
    function: Callable[_Arguments, _Answer], refuses_empty_values: bool
) -> Callable[_Arguments, _Answer]:
    """Returns a wrapper that shows every keyword in its signature, and checks them at each call."""
    signature = _expand_signature(inspect.signature(function))

    @wraps(function)
    def wrapper(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Answer:
        """Checks the keywords, calls the API function, and turns an OSError into a HostError."""
        _refuse_unknown_keywords(function.__name__, keywords, signature.parameters)
        if refuses_empty_values:
            _refuse_empty_values(keywords)
        try:
            return function(*arguments, **keywords)
        except OSError as error:
            raise as_error(error) from error

    wrapper.__signature__ = signature  # type: ignore[attr-defined]
    wrapper.__annotations__ = _annotations_of(signature)
    return wrapper


def _expand_signature(signature: Signature) -> Signature:
    """Replaces `**options: Unpack[Group]` with one parameter for each option of the group."""
    parameters = []
    for parameter in signature.parameters.values():
        if parameter.kind is Parameter.VAR_KEYWORD:
            (group,) = get_args(parameter.annotation)
            parameters += _parameters_of(group)
        else:
            parameters.append(parameter)
    return signature.replace(parameters=parameters)


def _parameters_of(group: type) -> list[Parameter]:
    """Returns a keyword-only parameter, with its type and default, for each option of the group."""
    parameters = []
    for name, annotation in group.__annotations__.items():
        accepted_type, option = get_args(annotation)
        parameters.append(
            Parameter(
                name, Parameter.KEYWORD_ONLY, default=option.default, annotation=accepted_type
            )
        )
    return parameters


def _annotations_of(signature: Signature) -> dict[str, Any]:
    """Returns the `__annotations__` of a function with this signature."""
    annotations = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    annotations["return"] = signature.return_annotation
    return annotations


def _refuse_unknown_keywords(
    function_name: str, keywords: Collection[str], valid_names: Collection[str]
) -> None:
    """Raises Python's usual TypeError if a keyword is not among `valid_names`."""
    for name in keywords:
        if name not in valid_names:
            raise TypeError(f"{function_name}() got an unexpected keyword argument '{name}'")


def _refuse_empty_values(keywords: Mapping[str, object]) -> None:
    """Raises an InputError if a keyword's value is a blank string, unless it may be empty."""
    for name, value in keywords.items():
        if isinstance(value, str) and not value.strip() and name not in _MAY_BE_EMPTY:
            flag = "--" + name.replace("_", "-")
            raise InputError(f"{flag} is empty.", "Give it a value, or leave it out.")
