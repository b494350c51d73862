"""From a job file and `--set` overrides to a checked job."""

import posixpath
import reprlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import yaml
from pydantic import ValidationError

from dlvpm_dist.config.section import Section
from dlvpm_dist.errors import UserError, suggestion

Overrides = Sequence[str] | Mapping[str, Any]
"""Values by dotted key, or texts of `dotted.key=value`."""

_MOST_BYTES, _DEEPEST, _LONGEST_MESSAGE = 2**20, 32, 600


class _JobLoader(yaml.SafeLoader):
    """Refuses repeated keys, and leaves `no`, `007` and dates as the text that was written."""

    def __init__(self, content: str | bytes) -> None:
        super().__init__(content)
        self._depth, self._characters, self._size_of = 0, 0, dict[int, int]()

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Refuse a job that is too deep or too large, counting an alias as all that it repeats."""
        mark, is_alias = self.peek_event().start_mark, self.check_event(yaml.AliasEvent)
        before, self._depth = self._characters, self._depth + 1
        if self._depth > _DEEPEST:
            raise yaml.MarkedYAMLError(None, None, f"it is nested over {_DEEPEST} deep", mark)
        node = super().compose_node(parent, index)
        assert node
        self._depth -= 1
        if is_alias:  # One that stands within its own anchor has no size yet, and no end.
            self._characters += self._size_of.get(id(node), _MOST_BYTES + 1)
        else:
            self._characters += 2 + (len(node.value) if isinstance(node.value, str) else 0)
            self._size_of[id(node)] = self._characters - before
        if self._characters > _MOST_BYTES:
            raise yaml.MarkedYAMLError(None, None, "its aliases make it larger than 1 MiB", mark)
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"'{key.value}' is repeated", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def _boolean(self, node: yaml.ScalarNode) -> Any:
        return {"true": True, "false": False}.get(node.value.lower(), node.value)

    def _integer(self, node: yaml.ScalarNode) -> Any:
        padded = len(node.value) > 1 and node.value.startswith("0")
        return node.value if padded or ":" in node.value else self.construct_yaml_int(node)


_JobLoader.add_constructor("tag:yaml.org,2002:bool", _JobLoader._boolean)
_JobLoader.add_constructor("tag:yaml.org,2002:int", _JobLoader._integer)
_JobLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def load_settings[S: Section](schema: type[S], location: str, overrides: Overrides) -> S:
    """Read a job file, change the given keys, and check it."""
    content, folder = _read(location)
    given = _parse(content, location)
    if not isinstance(given, dict):
        raise UserError(f"{location}: a job file holds keys and values, beginning with `views:`.")
    changes = overrides.items() if isinstance(overrides, Mapping) else map(_change, overrides)
    for key, value in changes:
        given = with_key(given, key, value)
    return validated(schema, given, source=location, folder=folder)


def dump_job(job: Section) -> str:
    """YAML that loads as the same job from any folder."""
    given = job.model_dump(mode="json", exclude_unset=True)
    return yaml.safe_dump(given, sort_keys=False, allow_unicode=True)


def with_key(given: Mapping[str, Any], dotted_key: str, value: Any) -> dict[str, Any]:
    """A copy of nested mappings with one value replaced."""
    first, dot, rest = dotted_key.partition(".")
    if rest.count(".") > _DEEPEST:
        raise UserError(f"The key {first}... is nested over {_DEEPEST} deep.")
    inner = given.get(first) or {}
    if dot and not isinstance(inner, Mapping):
        inner = {"path": inner}
    return {**given, first: with_key(inner, rest, value) if dot else value}


def validated[S: Section](schema: type[S], given: Any, source: str = "", folder: str = ".") -> S:
    """Check settings, with each problem on one line of a UserError."""
    try:
        return schema.model_validate(given, context={"folder": folder})
    except ValidationError as error:
        lines = [_describe(problem, source) for problem in error.errors()[:5]]
        raise UserError("\n".join(lines)) from None


def _change(override: str) -> tuple[str, Any]:
    key, equals, value = override.partition("=")
    if not equals:
        raise UserError(f"--set takes KEY=VALUE, such as model.n_dlvs=3, not '{override}'.")
    return key.strip(), _parse(value, f"--set {key}")


def _describe(problem: Mapping[str, Any], source: str) -> str:
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "literal_error":
        choices = problem["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        message = (
            f"unknown value '{problem['input']}'. {suggestion(str(problem['input']), choices)}"
        )
    elif problem["type"] == "missing":
        message = "this key is required"
    elif problem["type"] == "model_type":
        message = f"this takes keys and values, not {reprlib.repr(problem['input'])}"
    elif problem["type"] != "value_error":
        message = f"{message}, not {reprlib.repr(problem['input'])}"
    place = ".".join(str(part) for part in problem["loc"])
    return ": ".join(part for part in (source, place, message) if part)[:_LONGEST_MESSAGE]


def _read(location: str) -> tuple[bytes, str]:
    """Give a job file's content and its folder."""
    if "://" in location:
        from dlvpm_dist import storage  # Importing Arrow would slow the report of a mistake.

        path, mark, query = location.partition("?")
        opener, folder = storage.open_file, posixpath.dirname(path) + mark + query
    else:
        opener, folder = partial(open, mode="rb"), posixpath.dirname(location)
    try:
        with opener(location) as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise UserError(f"{location}: cannot read the job file: {error.strerror}.") from None
    if len(content) > _MOST_BYTES:
        raise UserError(f"{location} is over 1 MiB, too large for a job file. Is it a table?")
    return content, folder


def _parse(content: str | bytes, source: str) -> Any:
    try:
        return yaml.load(content, _JobLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{source}{line}: this is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise UserError(f"{source}: this is not YAML text. Save it as UTF-8.") from None
    except ValueError as error:  # As for a number of thousands of digits.
        raise UserError(f"{source}: a value cannot be read: {str(error)[:100]}") from None
