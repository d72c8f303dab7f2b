"""Parses YAML settings. Errors give the line, the key and a remedy, and never quote a secret."""

import difflib
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec import inspect

from edge.errors import DmsError
from edge.fileio.readers import MAX_YAML_BYTES, read_text

log = logging.getLogger(__name__)

_NULL_TAG = "tag:yaml.org,2002:null"
_MAX_QUOTED_KEY_LENGTH = 40
_MAX_QUOTED_VALUE_LENGTH = 20


class Settings(msgspec.Struct, frozen=True):
    """A section of a settings file."""

    @classmethod
    def from_values(cls, given: dict[str, Any]) -> "Settings":
        """Build the section from the keys that the user set. Override this if defaults depend on other keys."""
        return cls(**given)


class SettingError(ValueError):
    """Raised by a section whose values are each valid, but not together. The message includes the remedy."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


S = TypeVar("S", bound=Settings)


def read_settings(path: Path, schema: type[S], format_version: int) -> S:
    """Parse the file at `path` as `schema`. Paths in the file are relative to its directory."""
    try:
        root = yaml.compose(read_text(path, MAX_YAML_BYTES), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        # PyYAML's message quotes the line, which may contain a password.
        problem = re.sub(r" '[^']{3,}'", "", error.problem or "")
        line_numbers = sorted({mark.line + 1 for mark in (error.context_mark, error.problem_mark) if mark})
        raise DmsError(
            f"{path}, line {' to '.join(map(str, line_numbers))}: not valid YAML: {problem}. "
            "Use spaces, not tabs, and quote any value that contains punctuation."
        ) from None
    except (yaml.YAMLError, RecursionError):
        raise DmsError(f"{path} is not YAML text. Check that it is the correct file, and save it as UTF-8.") from None
    if root is None:
        raise DmsError(f"{path} is empty. docs/configuration.md has an example.")
    parser = _NodeParser(path)
    # The version is checked first, because a later format would otherwise be reported as an unknown key.
    for key, value in root.value if isinstance(root, yaml.MappingNode) else ():
        if key.value == "format_version" and value.value != str(format_version):
            message = f"unsupported version; this release reads {format_version}. Correct it, or upgrade edge-dms."
            raise parser.make_error(key, key.value, message)
    return parser.parse_node(root, inspect.type_info(schema), "")


def convert_settings(values: object, schema: type[S], key_path: str) -> S:
    """Validate a flat Python mapping as `schema`, with the checks of a file. `key_path` prefixes error messages."""
    if not isinstance(values, Mapping):
        raise DmsError(f"{key_path}: invalid type {type(values).__name__}; expected a mapping of keys to values.")

    def make_node(value: object) -> yaml.ScalarNode:
        return yaml.ScalarNode(_NULL_TAG, "null") if value is None else yaml.ScalarNode("", str(value))

    root = yaml.MappingNode("", [(make_node(key), make_node(value)) for key, value in values.items()])
    return _NodeParser(None).parse_node(root, inspect.type_info(schema), key_path)


class _NodeParser:
    """Parses YAML nodes, not loaded values: nodes have line numbers, and `0123` or `no` can remain a string."""

    def __init__(self, path: Path | None) -> None:
        self._path = path

    def make_error(self, node: yaml.Node, key_path: str, message: str) -> DmsError:
        return DmsError(self._format_message(node, key_path, message))

    def parse_node(self, node: yaml.Node, type_info: inspect.Type, key_path: str) -> Any:
        if isinstance(type_info, inspect.UnionType):  # X | None
            return None if node.tag == _NULL_TAG else self.parse_node(node, type_info.types[0], key_path)
        if isinstance(type_info, inspect.StructType):
            return self._parse_section(node, type_info, key_path)
        if isinstance(type_info, inspect.VarTupleType) and isinstance(node, yaml.SequenceNode) and node.value:
            return tuple(self.parse_node(item, type_info.item_type, key_path) for item in node.value)
        expected = _describe_expected_type(type_info)
        if isinstance(node, yaml.SequenceNode) and not node.value:
            raise self.make_error(node, key_path, f"empty list; expected {expected}.")
        if not isinstance(node, yaml.ScalarNode):
            raise self.make_error(node, key_path, f"unexpected list or section; expected {expected}.")
        if node.tag == _NULL_TAG or not node.value:
            raise self.make_error(node, key_path, f"missing value; expected {expected}. Set it, or remove the key.")
        try:
            return self._parse_scalar(node.value, type_info)
        except (ValueError, KeyError):
            is_free_text = isinstance(type_info, inspect.StrType | inspect.VarTupleType)
            may_be_secret = is_free_text or len(node.value) > _MAX_QUOTED_VALUE_LENGTH
            problem = "invalid value" if may_be_secret else f"invalid value {node.value!r}"
            raise self.make_error(node, key_path, f"{problem}; expected {expected}.") from None

    def _format_message(self, node: yaml.Node, key_path: str, message: str) -> str:
        location = f"{self._path}, line {node.start_mark.line + 1}: " if self._path else ""
        return f"{location}{key_path}: {message}" if key_path else f"{location}{message}"

    def _parse_section(self, node: yaml.Node, type_info: inspect.StructType, key_path: str) -> Settings:
        fields = {field.name: field for field in type_info.fields}
        if not isinstance(node, yaml.MappingNode) and node.tag != _NULL_TAG:
            message = f"expected a section of `key: value` lines. Valid keys: {', '.join(fields)}."
            raise self.make_error(node, key_path, message)
        values: dict[str, Any] = {}
        key_nodes: dict[str, yaml.Node] = {}
        empty_names = []
        for key_node, value_node in node.value if isinstance(node, yaml.MappingNode) else ():
            name = self._parse_key(key_node, type_info, key_path)
            field_path = _join_key_path(key_path, name)
            if name in key_nodes:
                raise self.make_error(key_node, field_path, "duplicate key. Remove one.")
            key_nodes[name] = key_node
            values[name] = self.parse_node(value_node, fields[name].type, field_path)
            # YAML parses an empty value as null, but only an explicit null may override a default.
            if values[name] is None and not value_node.value:
                empty_names.append(name)
                del values[name]
        for name, field in fields.items():
            if field.required and name not in values:
                message = f"missing required key; expected {_describe_expected_type(field.type)}."
                raise self.make_error(node, _join_key_path(key_path, name), message)
        try:
            section = type_info.cls.from_values(values)  # type: ignore[attr-defined]
        except SettingError as error:
            error_node = key_nodes.get(error.key, node)
            error_path = _join_key_path(key_path, error.key)
            if error.key in empty_names:  # the empty value is the cause, if its default was rejected
                self._check_empty_value(error_node, fields[error.key].type, fields[error.key].default, error_path)
            raise self.make_error(error_node, error_path, str(error)) from None
        for name in empty_names:
            # The default is read from `section`, because it can depend on other keys, such as a preset.
            default = getattr(section, name)
            self._check_empty_value(key_nodes[name], fields[name].type, default, _join_key_path(key_path, name))
        return section

    def _check_empty_value(self, key_node: yaml.Node, type_info: inspect.Type, default: object, key_path: str) -> None:
        """Raise DmsError for an empty optional key, unless its `default` is None. Warn about an empty section."""
        value_type = _unwrap_optional(type_info)
        if default is not None:
            message = (
                f"missing value; expected {_describe_expected_type(value_type)}. "
                "Set it, write null to turn it off, or remove the key to use the default."
            )
            raise self.make_error(key_node, key_path, message)
        if isinstance(value_type, inspect.StructType):
            message = "the section is empty, so it is off. Add its keys, or remove it."
            log.warning("%s", self._format_message(key_node, key_path, message))

    def _parse_key(self, node: yaml.Node, section_type: inspect.StructType, section_path: str) -> str:
        # YAML parses `password:secret`, without a space, as one key. The secret must not reach the message.
        name = re.split(r"[:=]", node.value)[0] if isinstance(node, yaml.ScalarNode) else "?"
        key_path = _join_key_path(section_path, name[:_MAX_QUOTED_KEY_LENGTH])
        if all(field.name != name for field in section_type.fields):
            raise self.make_error(node, key_path, f"unknown key. {_suggest_key(name, section_type)}")
        if name != node.value:
            raise self.make_error(node, key_path, f"expected `{name}: VALUE`, with a space after the colon.")
        return name

    def _parse_scalar(self, text: str, type_info: inspect.Type) -> object:
        """Convert `text` to `type_info`. Raise ValueError or KeyError if it is invalid."""
        if "\0" in text:
            raise ValueError
        match type_info:
            case inspect.StrType():
                return text
            case inspect.CustomType():  # Path
                base_directory = self._path.absolute().parent if self._path else Path.cwd()
                return base_directory / os.path.expanduser(text)  # noqa: PTH111
            case inspect.BoolType():
                return yaml.SafeLoader.bool_values[text.lower()]
            case inspect.LiteralType():
                return {str(value): value for value in type_info.values}[text.lower()]
            case inspect.IntType() | inspect.FloatType():
                base = 16 if text.lower().startswith("0x") else 10
                number = int(text, base) if isinstance(type_info, inspect.IntType) else float(text)
                if type_info.ge <= number <= type_info.le:  # type: ignore[operator]
                    return number
        raise ValueError


def _join_key_path(key_path: str, key: str) -> str:
    return f"{key_path}.{key}" if key_path else key


def _unwrap_optional(type_info: inspect.Type) -> inspect.Type:
    return type_info.types[0] if isinstance(type_info, inspect.UnionType) else type_info


def _suggest_key(name: str, section_type: inspect.StructType) -> str:
    """Return a remedy for the unknown key `name`."""
    valid_names = [field.name for field in section_type.fields]
    if close_matches := difflib.get_close_matches(name.lower(), valid_names, 1):
        return f"Did you mean {close_matches[0]}?"
    for field in section_type.fields:
        field_type = _unwrap_optional(field.type)
        if isinstance(field_type, inspect.StructType) and name in (child.name for child in field_type.fields):
            return f"Indent it under `{field.name}:`."
    return f"Valid keys: {', '.join(valid_names)}."


def _describe_expected_type(type_info: inspect.Type) -> str:
    match type_info:
        case inspect.IntType():
            return f"an integer between {type_info.ge} and {type_info.le}"
        case inspect.FloatType():
            return f"a number between {type_info.ge:g} and {type_info.le:g}, without a unit"
        case inspect.BoolType():
            return "true or false"
        case inspect.LiteralType():
            return f"one of {', '.join(map(str, type_info.values))}"
        case inspect.VarTupleType():
            return "a list, such as [program, argument]"
        case inspect.CustomType():
            return "a path"
    return "a string, in quotes if it contains punctuation"
