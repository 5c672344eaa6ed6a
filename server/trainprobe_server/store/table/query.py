"""The search box's syntax: words, "phrases", and comparisons such as `min.val/loss<0.3`."""

import difflib
import operator
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, and_, false, func, or_, select
from sqlalchemy.orm import Session

from trainprobe_common.schemas import TRAINING
from trainprobe_server.errors import Invalid
from trainprobe_server.store.models import Metric, Param, Run, Tag, User
from trainprobe_server.store.runs import params
from trainprobe_server.store.table import columns

_ORDERINGS: dict[str, Any] = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
_TERM = re.compile(
    r"""(?P<name>(?:"[^"]+"|[^\s"<>=!])+) \s* (?P<sign><=|>=|!=|==|<|>|=) \s*
        (?P<value>"[^"]*"|'[^']*'|\[[^]]*]|[^\s"<>=]+) (?=\s|$)
    | "(?P<phrase>[^"]+)"
    | (?P<word>\S+)""",
    re.VERBOSE,
)
_CONSTANTS = {"true": "true", "false": "false", "none": "null", "null": "null"}
_FILTERS = ("state", "probe", "project", "owner", "tag", "group")
_SEARCHED_FIELDS = (
    Run.id,
    Run.name,
    Run.project,
    Run.group,
    Run.note,
    Run.summary,
    Run.probe_kind,
    User.name,
)


class Predicate(NamedTuple):
    name: str
    sign: str
    value: str
    #: A quoted value is compared as text: "1.10" is not the number 1.1.
    is_quoted: bool = False


def parse(text: str) -> list[str | Predicate]:
    """Parse a search into words, phrases and comparisons.

    >>> parse('vit "on monday" and last."top 5" == 1')
    ['vit', 'on monday', Predicate(name='last.top 5', sign='=', value='1', is_quoted=False)]
    """
    found = list(_TERM.finditer(text))
    has_predicates = any(term["sign"] for term in found)
    terms: list[str | Predicate] = []
    for term in found:
        word = term["word"] or ""
        if term["sign"]:
            terms.append(_parse_predicate(term["name"], term["sign"], term["value"]))
        elif set(word) & set('<>="'):
            _refuse(f"`{word}` is not a comparison like `lr<0.01`. To find it as text, quote it")
        elif has_predicates and word.lower() in ("or", "not", "|", "||"):
            _refuse(f"`{word}` is not supported: every term must match. Try `!=`, or two searches")
        elif not (has_predicates and word.lower() in ("and", "&", "&&")):
            terms.append(term["phrase"] or word)
    return terms


def condition(session: Session, term: str | Predicate) -> ColumnElement[bool]:
    """Return the SQL for one term. A run that lacks a name fails every comparison, even `!=`."""
    if isinstance(term, str):
        tagged = select(Tag.run_id).where(Tag.name.icontains(term, autoescape=True))
        set_to = select(Param.run_id).where(Param.text.icontains(term, autoescape=True))
        fields = (field.icontains(term, autoescape=True) for field in _SEARCHED_FIELDS)
        return or_(*fields, Run.id.in_(tagged), Run.id.in_(set_to))
    cells = [
        (columns.number(session, c), columns.text(session, c)) for c in _possible_columns(term.name)
    ]
    wanted = params.as_number(term.value)
    if term.sign in _ORDERINGS:
        return or_(*(_ORDERINGS[term.sign](number, wanted) for number, _ in cells))
    if isinstance(params.canonical(term.value), str) and term.is_quoted:
        wanted = None
    spellings = _equal_spellings(session, term)
    is_equal = or_(
        *(text.in_(spellings) for _, text in cells),
        *((number == wanted) & text.is_(None) for number, text in cells if wanted is not None),
        Run.tags.any(Tag.name == f"{term.name}={term.value}"),
    )
    if term.sign == "=":
        return is_equal
    is_known = or_(
        *(cell.is_not(None) for pair in cells for cell in pair), Run.tags.any(_has_key(term.name))
    )
    return and_(is_known, ~func.coalesce(is_equal, false()))


def _equal_spellings(session: Session, predicate: Predicate) -> set[str]:
    """Return the stored strings that count as equal to the predicate's value."""
    meant = {params.canonical(predicate.value)}
    if not predicate.is_quoted and predicate.value.lower() in _CONSTANTS:
        meant.add(_CONSTANTS[predicate.value.lower()])
    candidates = [predicate.value, *_CONSTANTS, *params.PYTHON_CONSTANTS]
    if (number := params.as_number(predicate.value)) is not None:
        alike = select(Param.text).filter_by(name=columns.split(predicate.name)[1], number=number)
        candidates += filter(None, session.scalars(alike.distinct()))
    return {text for text in candidates if params.canonical(text) in meant}


def _has_key(name: str) -> ColumnElement[bool]:
    """Return SQL that matches tags such as `team=cv` by their key."""
    return func.substr(Tag.name, 1, len(name) + 1) == f"{name}="


def notes(session: Session, names: list[str]) -> Iterator[str]:
    """Yield a note for each name in a search, a sort or a grouping that is unknown or ambiguous."""

    def is_in(table: type[Param | Metric], name: str) -> bool:
        return session.scalar(select(table.name).where(table.name == name).limit(1)) is not None

    def is_tag_key(name: str) -> bool:
        return session.scalar(select(Tag.name).where(_has_key(name)).limit(1)) is not None

    for given in dict.fromkeys(names):
        source, name = columns.split(given)
        is_param = source in ("", columns.PARAMS) and is_in(Param, name)
        is_metric = source != columns.PARAMS and (
            is_in(Metric, name) or _is_probe_value(session, f"last.{name}")
        )
        if is_param and is_metric:
            yield (
                f"`{name}` is both a param and a metric, and either counts here. "
                f"For one of them, write `params.{name}` or `last.{name}`."
            )
        elif is_metric and not source and (nested := _nested_param(session, name)):
            yield (
                f"`{name}` is a metric here, and its last value counts. "
                f"For the param, write `params.{nested}`."
            )
        elif not (is_param or is_metric or is_tag_key(given)):
            yield f"No run has `{given}`.{_suggestion(session, source, name)}"


def _parse_predicate(name: str, sign: str, value: str) -> Predicate:
    if is_quoted := value[0] == value[-1] and value[0] in "\"'" and len(value) > 1:
        value = value[1:-1]
    elif value.startswith("["):
        value = re.sub(r",\s+", ",", value)
    elif re.search(r"[,;]$|^[-\d.]+,", value):
        _refuse(
            f"`{value}` is ambiguous. Write decimals with a point, and put spaces between terms"
        )
    if sign in _ORDERINGS and params.as_number(value) is None:
        _refuse(f"`{sign}` compares finite numbers, and `{value}` is not one")
    return Predicate(name.replace('"', ""), sign.replace("==", "="), value, is_quoted)


def _possible_columns(name: str) -> list[str]:
    return [name] if columns.split(name)[0] else [f"{columns.PARAMS}.{name}", f"last.{name}"]


def _is_probe_value(session: Session, column: str) -> bool:
    cells = columns.number(session, column), columns.text(session, column)
    query = select(Run.id).where(Run.kind.not_in(TRAINING), or_(*(c.is_not(None) for c in cells)))
    return session.scalar(query.limit(1)) is not None


def _nested_param(session: Session, name: str) -> str | None:
    nested = select(Param.name).where(Param.name.endswith(f".{name}", autoescape=True))
    return session.scalar(nested.order_by(Param.name).limit(1))


def _suggestion(session: Session, source: str, name: str) -> str:
    if not source and name in _FILTERS:
        return f" Only params and metrics can be compared. For a run's {name}, use that filter."

    def named(table: Any, prefix: str) -> dict[str, str]:
        found = session.scalars(select(table.name).distinct().limit(5000))
        return {each: f"{prefix}.{each}" for each in found}

    summary = source if source in columns.SUMMARIES else "last"
    known = named(Metric, summary) | named(Param, columns.PARAMS)
    nested = [each for each in sorted(known) if each.endswith((f".{name}", f"/{name}"))]
    nearest = nested or difflib.get_close_matches(name, known, n=1)
    return f" Did you mean `{known[nearest[0]]}`?" if nearest else ""


def _refuse(message: str) -> None:
    raise Invalid("q", message)
