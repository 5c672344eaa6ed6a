"""Finds and edits keys in YAML and JSON files. An edit keeps the rest of the text as it is."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from trainprobe.errors import OptionError, suggest
from trainprobe.reporting.events import EditedRun, Recipe
from trainprobe.reporting.wire import Scalar
from trainprobe.tuning.space import as_argument, read_value

SUFFIXES = (".yaml", ".yml", ".json")
MAX_CONFIG_BYTES = 1_000_000
_MAX_KEYS = 20_000


class ConfigKey(NamedTuple):
    file: str
    #: Nested keys are joined by dots, as in `optim.lr`.
    key: str


def named_file(name: str) -> str | None:
    """Return the file that a setting's name starts with, if any.

    >>> named_file("configs/a.yaml:optim.lr"), named_file("optim.lr")
    ('configs/a.yaml', None)
    """
    return name.rpartition(":")[0] or None


def find_key(name: str, files: Mapping[str, str]) -> ConfigKey | None:
    """Find the key that a setting names, in `files`, which maps each path to its text.

    The name is a whole key or the last parts of one, and may start with `FILE:`.
    """
    file, _, wanted = name.rpartition(":")
    if file and file not in files:
        raise OptionError(f"`{name}` names a file that the project does not have. Check the path.")
    keys = [
        ConfigKey(each, key) for each in ([file] if file else files) for key in _keys(files[each])
    ]
    found = [at for at in keys if at.key == wanted]
    found = found or [at for at in keys if at.key.endswith(f".{wanted}")]
    if len(found) > 1:
        first, second = (":".join(each) for each in found[:2])
        raise OptionError(f"`{name}` could be {first} or {second}. Write the one that you mean.")
    if file and not found:
        hint = suggest(wanted, [at.key for at in keys]) if keys else "It is not valid YAML or JSON."
        raise OptionError(f"{file} has no key `{wanted}`. {hint}")
    if found:
        edited(files[found[0].file], {found[0].key: 0})  # raises if it cannot be set
    return found[0] if found else None


def value_in(text: str, key: str) -> Scalar:
    node = _keys(text)[key][1]
    if node.id != "scalar":
        return "[" + ",".join(str(each.value) for each in node.value) + "]"
    return node.value if node.style else read_value(node.value)


def edited(text: str, values: Mapping[str, Scalar]) -> str:
    r"""Return a config file's text with these keys set.

    >>> text = "optim:\n  lr: &lr 0.1  # tuned\nsizes:\n- 1\nend: *lr"
    >>> edited(text, {"optim.lr": 1e-5, "sizes": "[2,3]"})
    'optim:\n  lr: &lr 1.0e-05  # tuned\nsizes: [2,3]\nend: *lr'
    >>> edited('{"v": "1.0", "on": false}', {"v": "1.10", "on": "true"})
    '{"v": "1.10", "on": true}'
    """
    for key, value in values.items():
        name, node = _keys(text)[key]
        if node.start_mark.index < name.end_mark.index:
            raise OptionError(f"`{key}` is a YAML alias of another key. Tune that key instead.")
        last = node
        while last.id == "sequence" and not last.flow_style:  # a block list's end mark overshoots
            last = last.value[-1]
        anchor = re.match(r"&\S+", text[node.start_mark.index : node.end_mark.index])
        is_text = node.id == "scalar" and bool(node.style or _is_bare_string(node.value))
        new = " ".join([":", *([anchor[0]] if anchor else []), _literal(value, is_text=is_text)])
        new += "\n" * text[: last.end_mark.index].endswith("\n")
        text = text[: name.end_mark.index] + new + text[last.end_mark.index :]
    return text


def recipe_with_edits(command: str, edits: dict[str, dict[str, str]]) -> Recipe:
    """Return a recipe of edits. Its `command` is unset, since that alone would use old values."""
    steps = [*edits_in_words(edits), f"Then run `{command}`."]
    edited_run = EditedRun(command=command, configs=edits)
    return Recipe(settings=[], code="", edits=steps, edited_run=edited_run)


def edits_in_words(edits: Mapping[str, Mapping[str, str]]) -> list[str]:
    return [f"In {file}, set `{key}` to {v}." for file in edits for key, v in edits[file].items()]


def _is_bare_string(text: str) -> bool:
    return text not in ("", "~", "null") and isinstance(as_argument(read_value(text)), str)


def _literal(value: Scalar, *, is_text: bool) -> str:
    """Write a value so that JSON and all YAML versions read it alike. A string stays a string."""
    parsed = as_argument(read_value(str(value)))
    if value in ("null", "None") or (parsed is None and not is_text):
        return "null"
    if is_text:
        return json.dumps(str(value), ensure_ascii=False)
    if isinstance(parsed, list | tuple):
        return "[" + ",".join(_literal(str(each), is_text=False) for each in parsed) + "]"
    return re.sub(r"^(-?\d+)e", r"\1.0e", json.dumps(parsed, ensure_ascii=False))


def _keys(text: str) -> dict[str, tuple[Any, Any]]:
    """Map each key that holds a scalar, or a list of scalars, to its name and value nodes."""
    import yaml

    try:
        # JSON may be indented with tabs, which YAML forbids.
        root = yaml.compose(text.replace("\t", " "), yaml.SafeLoader)
        return dict(_walk(root, "", set()))
    except (yaml.YAMLError, RecursionError):
        return {}


def _walk(node: Any, prefix: str, seen: set[int]) -> Iterator[tuple[str, tuple[Any, Any]]]:
    if node is None or node.id != "mapping" or id(node) in seen or len(seen) > _MAX_KEYS:
        return
    seen.add(id(node))
    for name, value in node.value:
        if name.id == "scalar" and name.value != "<<":
            is_list = value.id == "sequence" and all(each.id == "scalar" for each in value.value)
            if is_list or value.id == "scalar":
                yield prefix + name.value, (name, value)
            yield from _walk(value, f"{prefix}{name.value}.", seen)
