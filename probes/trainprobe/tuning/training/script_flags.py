"""Maps a study's settings to a script's flags, and to keys of its config files."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainprobe.commands.advice import DECAYS
from trainprobe.commands.flags import CLIP, named_flag
from trainprobe.commands.inspecting import inspect_command
from trainprobe.commands.session import OpenScript
from trainprobe.engine.schedules import WARMUP_SHARE
from trainprobe.errors import OptionError, ProbeError, WorkloadError, suggest
from trainprobe.loop.flags import Flag
from trainprobe.reporting.events import Finding, Recipe, RecipeSetting
from trainprobe.tracebacks import is_library_file
from trainprobe.tuning import configs
from trainprobe.tuning.command import with_settings
from trainprobe.tuning.configs import ConfigKey
from trainprobe.tuning.space import BUILT_IN, Range, Settings, Space, as_argument
from trainprobe.workloads.script import Script

# Where the script has a flag for a built-in setting, trials use that.
_USUAL_FLAGS = {
    "beta1": r"(adam_)?beta_?1|momentum",
    "beta2": r"(adam_)?beta_?2",
    "clip": CLIP,
}
_MIRROR_PREFIX = re.compile(r"^.*/trainprobe-\w+/tree(?=/)")
_EDITS = {
    "beta1": "Set the optimizer's first beta, or its momentum, to {}.",
    "beta2": "Set the optimizer's second beta to {}.",
    "warmup": "Warm the learning rate up from 0 over the first {:.1%} of the steps.",
    "schedule": "Replace the schedule by a warm-up and then `{}`: see docs/guides/workloads.md.",
}


def refuse_if_unlike_trials(opened: OpenScript) -> None:
    """Raise if trials would differ from the real run."""
    for finding in opened.findings:
        if finding.severity == "error":
            raise WorkloadError(finding.message)
        if finding.code == "script_unfreezes":
            remedy = "Tune it with --minimize METRIC, which runs the whole script for each trial."
            raise WorkloadError(f"{finding.message} {remedy}")


def flags_for(space: Space, opened: OpenScript) -> dict[str, Flag]:
    """Find the flag for each setting that is passed on the script's command line."""
    found: dict[str, Flag] = {}
    for name, values in space.items():
        if name not in BUILT_IN:
            found[name] = _find_or_guess_flag(name, _all_flags(opened), opened.script)
            is_boolean = isinstance(values, tuple) and all(
                type(as_argument(each)) is bool for each in values
            )
            if found[name].off is not None and not is_boolean:
                raise OptionError(f"`{name}` is a switch. Write {name}=true,false.")
        elif name in _USUAL_FLAGS and (flag := named_flag(opened.flags, _USUAL_FLAGS[name])):
            found[name] = flag
    return found


def config_keys(space: Space, opened: OpenScript) -> dict[str, ConfigKey]:
    """Find the settings that have no flag, but are keys of a config file that the script read."""
    project = opened.script.project()
    paths = (Path(_MIRROR_PREFIX.sub("", file)).resolve() for file in opened.config_files)
    read = {path: os.path.relpath(path) for path in paths if _is_project_config(path, project)}
    found = {}
    for name in space.keys() - BUILT_IN.keys():
        if file := configs.named_file(name):
            if Path(file).resolve() not in read:
                raise OptionError(
                    f"`{name}` names a file of the project that the script does not read."
                )
        elif name[0] in "-+" or _match_flag(name, [f for f in _all_flags(opened) if f.is_declared]):
            continue
        if at := configs.find_key(
            name, {each: _read(each) for each in ([file] if file else read.values())}
        ):
            found[name] = at
    return found


def baseline_values(flags: Mapping[str, Flag], keys: Mapping[str, ConfigKey]) -> Settings:
    values = {name: flag.text if flag.value is None else flag.value for name, flag in flags.items()}
    known: Settings = {name: value for name, value in values.items() if value is not None}
    return known | {name: configs.value_in(_read(at.file), at.key) for name, at in keys.items()}


def with_edits(script: Script, edits: Mapping[str, Mapping[str, str]]) -> Script:
    texts = ((file, configs.edited(_read(file), values)) for file, values in edits.items())
    return replace(script, replaced=tuple(texts))


def with_flags(script: Script, flags: Mapping[str, Flag], settings: Mapping[str, object]) -> Script:
    return replace(script, args=with_settings(script.args, settings, flags))


def verify_flags(opened: OpenScript, flags: Mapping[str, Flag], space: Space) -> None:
    """Start the script with each guessed flag, and raise if it has no effect. Close it first."""
    script, seed = opened.script, opened.seed
    for name, flag in flags.items():
        if flag.is_declared:
            continue
        dimension = space[name]
        values = (dimension.low, dimension.high) if isinstance(dimension, Range) else dimension
        value = next(each for each in values if each != flag.value)
        changed = with_flags(script, flags, {name: value})
        try:
            with inspect_command(changed, seed, quiet=True) as started:
                seen = [each.value for each in started.flags if each.name == flag.name]
        except ProbeError as error:
            offered = [each.name.lstrip("-") for each in _all_flags(opened) if each.is_declared]
            hint = suggest(name, [*BUILT_IN, *offered][:40])
            raise OptionError(
                f"`{name}` cannot be tuned. {hint} When the script was started with it: {error}"
            ) from None
        if flag.value is not None and value not in seen[:1]:
            raise OptionError(
                f"`{name}` cannot be tuned: the script ignored it when it was started as "
                f"`{changed.command}`. Give the script a flag for it."
            )


def advise(
    opened: OpenScript, settings: Settings, to_edit: dict[str, dict[str, str]] | None = None
) -> tuple[Recipe, list[Finding]]:
    """Return the recipe for the opened command plus these built-in settings. Close it first."""
    rest: dict[str, Any] = dict(settings)
    adviser = opened.adviser(weight_decay=rest.pop("weight_decay", None))
    wanted = {name: rest.pop(name, None) for name in ("lr", "clip")}
    if rest.get("schedule") in (None, *DECAYS):
        wanted["schedule"] = rest.pop("schedule", None)
        share = rest.pop("warmup", WARMUP_SHARE if wanted["schedule"] else 0)
        wanted["warmup_steps"] = round(share * opened.run.steps)
    given = [RecipeSetting(name=n, value=v, reason="", confidence="low") for n, v in wanted.items()]
    recipe, findings = adviser.advise(Recipe(settings=given, code=""))
    if to_edit and recipe.command and not rest:
        recipe = configs.recipe_with_edits(recipe.command, to_edit)
    elif rest or not recipe.command:
        edits = configs.edits_in_words(to_edit or {})
        edits += [_EDITS[name].format(value) for name, value in rest.items()]
        ending = f"Then run `{recipe.command or opened.script.command}`."
        recipe = Recipe(settings=[], code="", edits=[*recipe.edits, *edits, ending])
    return recipe, findings


def _all_flags(opened: OpenScript) -> list[Flag]:
    return sorted([*opened.flags, *opened.other_flags], key=lambda flag: not flag.is_declared)


def _is_project_config(path: Path, project: Path) -> bool:
    is_in_project = any(map(path.is_relative_to, (project, Path.cwd()))) and not is_library_file(
        str(path)
    )
    is_config = is_in_project and path.suffix in configs.SUFFIXES and path.is_file()
    return is_config and path.stat().st_size < configs.MAX_CONFIG_BYTES


def _read(file: str) -> str:
    return Path(file).read_bytes().decode(errors="replace")


def _match_flag(name: str, offered: list[Flag]) -> Flag | None:
    def normalize(word: str) -> str:
        return word.lstrip("-+").replace("-", "_").lower()

    for flag in offered:
        if normalize(name) in (normalize(flag.name), *map(normalize, flag.spellings)):
            return flag
    return named_flag(offered, re.escape(normalize(name)))


def _find_or_guess_flag(name: str, offered: list[Flag], script: Script) -> Flag:
    if known := _match_flag(name, offered):
        return known
    # Parsers other than argparse reveal only their numeric flags. Guess that this flag is spelled
    # like those; `verify_flags` then tests the guess.
    example = next((flag for flag in offered if flag.is_declared and flag.off is None), None)
    is_bare = name[0] in "-+" or (example is not None and not example.spellings[0].startswith("-"))
    guess = Flag(name=name, value=None, spellings=(name if is_bare else f"--{name}",), scope=-1)
    if example is None and not guess.is_in(script.args):
        hint = suggest(name, [*BUILT_IN, *(flag.name for flag in offered)][:40])
        raise OptionError(f"`{name}` is no built-in setting, nor a flag of the script. {hint}")
    return (
        replace(guess, is_joined=example.is_joined, goes_first=example.goes_first)
        if example
        else guess
    )
