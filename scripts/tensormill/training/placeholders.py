"""{data}, {out} and their like in a command. All other braces are the user's own text."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from tensormill.core.phrases import did_you_mean

DATA, OUT, CODE = "data", "out", "code"
NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_PLACEHOLDER = re.compile(rf"\{{(\{{{NAME}\}})\}}|(?<!\$)\{{({NAME})\}}")  # ${x} is the shell's


def fill(text: str, values: Mapping[str, object]) -> str:
    """One pass, so that braces inside a value stay. `{{out}}` gives a plain `{out}`."""

    def replacement(found: re.Match[str]) -> str:
        if found[1]:
            return found[1] if found[1][1:-1] in {*values, DATA, CODE} else found[0]
        return str(values.get(found[2], found[0]))

    return _PLACEHOLDER.sub(replacement, text)


def expand(text: str, environment: Mapping[str, str]) -> str:
    """`${NAME}`, as a shell would. A bare `$` is left alone, since passwords have them."""
    return re.sub(rf"\$\{{({NAME})\}}", lambda found: environment.get(found[1], ""), text)


def mistakes(texts: Iterable[str], known: Collection[str]) -> Iterator[str]:
    """Names that look meant for us but have no value. `{epoch}` in a file name does not."""
    names = (found[2] for text in texts for found in _PLACEHOLDER.finditer(text) if found[2])
    for name in dict.fromkeys(name for name in names if name not in known):
        if name in (DATA, CODE):
            yield f"{{{name}}} has no value, because no {name} is given. Add it, or remove this"
        elif suggestion := did_you_mean(name, [one for one in known if _is_slip(name, one)]):
            yield f"{{{name}}} is not a placeholder.{suggestion}"


def _is_slip(typed: str, meant: str) -> bool:
    """Other letter case, swapped letters, or the longer word: {DATA}, {dtaa}, {output}."""
    typed, meant = typed.lower(), meant.lower()
    longer = (f"{meant}_dir", f"{meant}_url", f"{meant}put")
    return sorted(typed) == sorted(meant) or typed in longer
