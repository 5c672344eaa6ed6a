"""Finding and masking secrets in settings, commands, output and tracebacks."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

MASKED = "[masked]"
_MIN_SECRET_LENGTH = 6
# `key` and `token` are everyday words, so in free text only a long value after one is masked.
_MIN_LENGTH_AFTER_BARE_WORD = 16

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORDS = re.compile(r"secret|passw(or)?d|passphrase|credential|authorization|cookie|apikey")
_ENDINGS = re.compile(r"\w*token|(access|private|license)?key|auth|pass|pwd?|sig|signature")
_HARMLESS = {
    "token": re.compile("pad|bos|eos|unk|sep|cls|class|mask|start|end|stop|image|per"),
    "key": re.compile(
        "sort|label|text|input|output|target|image|audio|data|dataset|stage|metric|monitor|cache"
    ),
    "pass": re.compile("forward|backward|first|second|single|low|high"),
}
# A number, a constant, or a vocabulary's special token.
_HARMLESS_VALUE = re.compile(
    r"[-+]?[\d.]+(e[-+]?\d+)?|true|false|none|null|<[|/a-z_]+>|\[[a-z]+]", re.IGNORECASE
)
# A password may hold an `@` or a `/`. Digits before a `/` are a port.
_IN_URL = re.compile(
    r"""(?<=://)([^\s/:@]{0,200}:)(?:[^\s/]{1,500}|(?!\d*/)[^\s@"']{1,500})(?=@)"""
)
# Tokens that are recognised by their issuer's prefix, whatever name they are given.
_ISSUED = re.compile(
    r"""(?<![\w-])(?:(?:hf|gh[pousr])_[A-Za-z0-9]{30,} | (?:github_pat_|glpat-|xox[abpr]-)[\w-]{20,}
      | sk-(?:(?:proj|ant)-[\w-]{30,}|[A-Za-z0-9]{32,}) | AIza[\w-]{35} | wandb_v1_\w{30,}
      | eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]+)
    | (?<=hooks\.slack\.com/services/)[\w/]+ | (?<=discord\.com/api/webhooks/)[\w/-]+
    | (?<=PRIVATE[ ]KEY-----)(?:(?:\s|\\n)+[A-Za-z0-9+/=]{8,})+""",
    re.VERBOSE,
)
_ISSUERS = (
    *("hf_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "xox", "sk-", "AIza"),
    *("wandb_v1_", "eyJ", "hooks.slack", "discord.com", "PRIVATE KEY"),
)
_AS_USER = re.compile(r"(?<=https://)[^\s/:@]{16,500}(?=@)")
_BEARER = re.compile(r"(?<=Bearer )[\w.~+/=-]{8,}")
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?=[\w.-]{0,80}?(?:token|key|secret|pass|pw|credential|auth|sig|cookie))
    (?P<name>[\w.-]{1,100})(?P<sign>["']?[ ]?[=:][ ]?|[ ](?!-))
    (?P<value>"[^"\n]{0,2000}"|'[^'\n]{0,2000}'|[^\s&,;"')}]+)""",
    re.IGNORECASE | re.VERBOSE,
)
# Only a line with one of these can assign a secret, and they are far quicker than `_ASSIGNMENT`.
_HINTS = [
    *map(re.compile, (b"secret", b"credential", b"authorization", b"cookie", b"pass.?[wp]")),
    *(re.compile(end + b"(?![a-z])") for end in b"token key auth pass pwd? sig(nature)?".split()),
]


def is_secret(name: str, value: object = "text") -> bool:
    """Return whether this value of a setting, a flag or a variable should be masked.

    >>> [is_secret(name) for name in ("HF_TOKEN", "--apikey", "db.passwd", "accessKey")]
    [True, True, True, True]
    >>> is_secret("tokenizer"), is_secret("pad_token"), is_secret("max_token", 512)
    (False, False, False)
    """
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or name == "PWD" or value is None or isinstance(value, bool):
        return False
    if _SECRET_WORDS.search("".join(words)):
        return True
    is_harmless_text = isinstance(value, str) and _HARMLESS_VALUE.fullmatch(value)
    if is_harmless_text or isinstance(value, int | float):
        return False
    harmless = _HARMLESS.get(words[-1])
    is_harmless = len(words) > 1 and harmless and harmless.fullmatch(words[-2])
    return bool(_ENDINGS.fullmatch(words[-1])) and not is_harmless


def redact_text(text: str) -> str:
    """Mask the secrets in free text.

    >>> redact_text("at postgresql://me:hunter2@db/x?api_key=abc&page=2")
    'at postgresql://me:[masked]@db/x?api_key=[masked]&page=2'
    """
    if any(issuer in text for issuer in _ISSUERS):
        text = _ISSUED.sub(MASKED, text)
    if "://" in text and "@" in text:
        text = _AS_USER.sub(MASKED, _IN_URL.sub(rf"\1{MASKED}", text))
    if "Bearer " in text:
        text = _BEARER.sub(MASKED, text)
    lowered = text.encode("ascii", "replace").lower()
    hints = sorted(found.start() for hint in _HINTS for found in hint.finditer(lowered))
    pieces, copied = [], 0
    for hint in hints:
        if hint >= copied:
            start, end = text.rfind("\n", 0, hint) + 1, text.find("\n", hint) + 1 or len(text)
            pieces += [text[copied:start], _redact_assignments(text[start:end])]
            copied = end
    return "".join([*pieces, text[copied:]])


def _redact_assignments(text: str) -> str:
    pieces, copied, searched = [], 0, 0
    while found := _ASSIGNMENT.search(text, searched):
        searched = found.start("value")  # a harmless value may contain another assignment
        name, sign, value = found["name"], found["sign"], found["value"].strip("\"'")
        # In a URL's query or a connection string, even a bare `key` names a setting.
        is_setting = sign == "=" and text.endswith(("?", "&", ";"), 0, found.start())
        if is_secret(name, value) if is_setting else _assigns_a_secret(name, sign, value):
            quote = text[searched] if text[searched] in "\"'" else ""
            pieces += [text[copied:searched], quote, MASKED, quote]
            copied = searched = found.end()
    return "".join([*pieces, text[copied:]])


def _assigns_a_secret(name: str, sign: str, value: str) -> bool:
    if name.startswith("-"):
        return is_secret(name, value)
    is_bare = len(_WORD.findall(name)) == 1 and not _SECRET_WORDS.search(name.lower())
    is_long_enough = not is_bare or len(value) >= _MIN_LENGTH_AFTER_BARE_WORD
    return sign != " " and is_long_enough and is_secret(name, value)


def redact_arguments(arguments: Sequence[str]) -> list[str]:
    """Mask the secrets in a command's arguments.

    >>> redact_arguments(["--apikey", "a b", "db.password=c d", "--lr", "0.1"])
    ['--apikey', '[masked]', 'db.password=[masked]', '--lr', '0.1']
    """
    redacted = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        name, sign, value = argument.partition("=")
        follows_a_flag = before.startswith("-") and "=" not in before and argument[:2] != "--"
        if follows_a_flag and is_secret(before, argument):
            redacted.append(MASKED)
        elif sign and re.fullmatch(r"[\w.+-]+", name) and is_secret(name, value):
            redacted.append(f"{name}={MASKED}")
        else:
            redacted.append(redact_text(argument))
    return redacted


def secrets_in(arguments: Sequence[str]) -> set[str]:
    """Return the values that `redact_arguments` masks.

    >>> sorted(secrets_in(["--api-key", "a b", "token=cde", "redis://me:fg@host", "--lr", "1"]))
    ['a b', 'cde', 'fg']
    """
    found: set[str] = set()
    for given, shown in zip(arguments, redact_arguments(arguments), strict=True):
        pattern = "(.*?)".join(map(re.escape, shown.split(MASKED)))
        if shown != given and (hidden := re.fullmatch(pattern, given, re.DOTALL)):
            found.update(hidden.groups())
    return found


def restore_arguments(masked: Sequence[str], original: Sequence[str]) -> list[str]:
    """Put the secrets of an earlier command into one that was made from its masked form.

    >>> restore_arguments(["--lr", "2", "--api-key", MASKED], ["--api-key", "abc", "--lr", "1"])
    ['--lr', '2', '--api-key', 'abc']
    """

    def places(words: Sequence[str]) -> Iterator[tuple[str, str]]:
        pairs = zip(["", *words], words, strict=False)
        return ((before if word == MASKED else "", word) for before, word in pairs)

    hidden = defaultdict[tuple[str, str], deque[str]](deque)
    for place, word in zip(places(redact_arguments(original)), original, strict=True):
        hidden[place].append(word)
    return [hidden[at].popleft() if hidden[at] else at[1] for at in places(masked)]


def redact(settings: Mapping[str, Any], found: set[str] | None = None) -> dict[str, Any]:
    """Return JSON data with its secrets masked at any depth, and add them to `found`."""

    def redacted(names: list[str], value: Any) -> Any:
        if isinstance(value, Mapping):
            # Kubernetes lists its variables as {name: HF_TOKEN, value: ...}.
            named = {"value": str(value.get("name", "value"))}
            return {k: redacted([*names, named.get(k) or k], item) for k, item in value.items()}
        if isinstance(value, list):
            if _is_a_secret_pair(value):
                return [value[0], redacted([*names, value[0]], value[1])]
            if all(isinstance(item, str) for item in value):  # it may be a command
                value = redact_arguments(value)
            return [redacted(names, item) for item in value]
        # All text in a section such as `credentials` is secret, whatever its key.
        in_section = isinstance(value, str) and any(is_secret(name, 0) for name in names)
        if in_section or is_secret(names[-1], value):
            if found is not None and isinstance(value, str) and is_secret(names[-1], value):
                found.add(value)
            return MASKED
        return redact_text(value) if isinstance(value, str) else value

    return {key: redacted([key], value) for key, value in settings.items()}


def _is_a_secret_pair(items: list[Any]) -> bool:
    """Return whether this is a (name, value) pair, as from `dict.items()`, with a secret value."""
    match items:
        case [str(name), str(value)]:
            return name.replace("-", "_").isidentifier() and _assigns_a_secret(name, "=", value)
    return False


def secret_values(variables: Mapping[str, str]) -> list[str]:
    return [value for name, value in variables.items() if is_secret(name, value)]


class Mask:
    """Masks output: whatever `redact_text` finds, and the given secrets wherever they appear."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets: list[str] = []
        self._held = ""
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        """Mask these secrets too. Other threads may be masking text meanwhile."""
        long_enough = {secret for secret in secrets if len(secret) >= _MIN_SECRET_LENGTH}
        self._secrets = sorted({*self._secrets, *long_enough}, key=len, reverse=True)

    def apply(self, text: str) -> str:
        """Mask a complete text."""
        for secret in self._secrets:
            text = text.replace(secret, MASKED)
        return redact_text(text)

    def json(self, value: Any) -> Any:
        """Mask every string in a JSON value."""
        if isinstance(value, Mapping):
            return {key: self.json(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.json, value))
        return self.apply(value) if isinstance(value, str) else value

    def feed(self, text: str) -> str:
        """Mask the next chunk of a stream, holding back an ending that may start a known secret."""
        text = self.apply(self._held + text)
        starts = (n for s in self._secrets for n in range(1, len(s)) if text.endswith(s[:n]))
        cut = len(text) - max(starts, default=0)
        self._held = text[cut:]
        return text[:cut]

    def flush(self) -> str:
        """Return the text that was held back, once the stream has ended."""
        held, self._held = self._held, ""
        return held
