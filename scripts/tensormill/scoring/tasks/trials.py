"""The lists of trials of a speaker verification: VoxCeleb's, and Kaldi's."""

from collections.abc import Callable, Sequence

from tensormill.core.errors import UserError
from tensormill.scoring.tasks.image_lists import NamedPair
from tensormill.tables.dialects import Dialect, Spaced, TextFile, clean_cut, delimited_dialects

_FLAGS = dict.fromkeys(("1", "1.0", "target", "tgt", "true"), True)
_FLAGS |= dict.fromkeys(("0", "0.0", "nontarget", "imp", "false"), False)
_LINES_TO_TRY = 200


def read_trials(origin: str, text: str, is_clip: Callable[[str], object]) -> list[NamedPair]:
    """Lines above the first trial are titles, unless they name a clip."""
    lines = TextFile.of_text(origin, text).entry_lines()
    lines = [(number, line) for number, line in lines if not line.startswith("# ")]
    dialect, flag_column = _layout(lines[:_LINES_TO_TRY])
    trials: list[NamedPair] = []
    bad = []
    for number, line in lines:
        cut = _cut(dialect, line)
        is_same = _flag(cut, flag_column)
        if is_same is not None:
            del cut[flag_column]
            trials.append(NamedPair(number, cut[0], cut[1], is_same))
        elif trials or any(map(is_clip, cut)):
            bad.append(f"line {number}: {line.strip()[:80]}")
    if bad or not trials:
        raise UserError(
            f"{origin} needs a trial on each line, as VoxCeleb's `1 a.wav b.wav` or as Kaldi's "
            f"`a b target`{'. Correct these:' if bad else '.'}",
            bad,
        )
    return trials


def _layout(lines: Sequence[tuple[int, str]]) -> tuple[Dialect, int]:
    """The separator, and the column that says whether the speaker is the same."""

    def trial_count(layout: tuple[Dialect, int]) -> int:
        dialect, column = layout
        return sum(_flag(_cut(dialect, line), column) is not None for _, line in lines)

    dialects: list[Dialect] = [*delimited_dialects(lines), Spaced.EVERY_WORD]
    return max(((dialect, column) for dialect in dialects for column in (2, 0)), key=trial_count)


def _cut(dialect: Dialect, line: str) -> list[str]:
    return [cell for cell in clean_cut(dialect, line) if cell]


def _flag(cut: Sequence[str], column: int) -> bool | None:
    return _FLAGS.get(cut[column].lower()) if len(cut) == 3 else None
