"""Which tensors are converted."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean, examples
from tensormill.weights.averages import use_moving_averages
from tensormill.weights.layer_names import layer_names, use_layer_names
from tensormill.weights.optimizer import optimizer_state
from tensormill.weights.options import Options
from tensormill.weights.tensor import Contents


def select(contents: Contents, options: Options) -> None:
    """Afterwards the tensors have the names that `include`, `exclude` and `transpose` see."""
    labels = layer_names(contents) if options.layer_names or options.moving_averages else {}
    if options.moving_averages:
        use_moving_averages(contents, labels)
    names = [tensor.name for tensor in contents.tensors]
    if options.drop_optimizer or options.preset:
        drop_optimizer(contents)
    if options.layer_names:
        use_layer_names(contents, labels)
        names = [tensor.name for tensor in contents.tensors]
    included: set[str] = set()
    for pattern in options.include:
        if not (found := matching(pattern, names)):
            raise matches_nothing("include", pattern, names)
        included |= found
    if options.include:
        contents.keep(included.__contains__, "not included")
    excluded: set[str] = set()
    for pattern in options.exclude:
        if not (found := matching(pattern, [*names, *contents.skipped])):
            say(f"exclude: '{pattern}' matches no tensor.")
        excluded |= found
    contents.keep(lambda name: name not in excluded, "excluded")
    if not contents.tensors:
        raise UserError("no tensor is left. Loosen `include`, `exclude` or `drop_optimizer`.")
    contents.require_known_types()


def drop_optimizer(contents: Contents) -> None:
    state = optimizer_state(contents.tensors)
    contents.keep(lambda name: name not in state, "optimizer state")


def matching(pattern: str, names: Sequence[str]) -> set[str]:
    """A shell pattern for the whole name, or the name itself, brackets and all."""
    return {name for name in names if name == pattern or fnmatchcase(name, pattern)}


def matches_nothing(key: str, pattern: str, names: Sequence[str]) -> UserError:
    remedy = did_you_mean(pattern, names) or f" Correct it to fit names such as {examples(names)}."
    return UserError(f"{key}: '{pattern}' matches no tensor.{remedy}")
