"""Which tensors are converted: moving averages, optimiser state, layer names and patterns."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, did_you_mean, examples
from tensormill.weights.readers.wire import Message, WireError
from tensormill.weights.requests import ConvertOptions
from tensormill.weights.tensor import STRING, CheckpointContents, LazyTensor


def select(contents: CheckpointContents, options: ConvertOptions) -> None:
    """Afterwards the tensors have the names that `include`, `exclude` and `transpose` see."""
    labels = _layer_names(contents) if options.layer_names or options.moving_averages else {}
    if options.moving_averages:
        _use_moving_averages(contents, labels)
    if options.drop_optimizer or options.preset:
        dropped = drop_optimizer(contents)
        if options.drop_optimizer and not dropped:
            say("drop_optimizer: no tensor is named as an optimiser's state, so none is left out.")
    if options.layer_names:
        _use_layer_names(contents, labels)
    included = _included(contents, options.include)
    excluded = _excluded(contents, options.exclude)
    if options.include:
        contents.keep(lambda name: name in included, "not included")
    contents.keep(lambda name: name not in excluded, "excluded")
    if not contents.tensors:
        raise UserError("no tensor is left. Loosen `include`, `exclude` or `drop_optimizer`.")
    contents.require_known_types()


def _included(contents: CheckpointContents, patterns: Sequence[str]) -> set[str]:
    names = [tensor.name for tensor in contents.tensors]
    included: set[str] = set()
    for pattern in patterns:
        found = matching(pattern, names)
        if not found:
            _refuse_old_names("include", pattern, contents)
            skipped = sorted(matching(pattern, contents.skipped))
            if skipped:
                raise UserError(
                    f"include: '{pattern}' matches only what is left out already, such as "
                    f"{skipped[0]} ({contents.skipped[skipped[0]]}). Correct or remove the pattern."
                )
            raise matches_nothing("include", pattern, names)
        included |= found
    return included


def _excluded(contents: CheckpointContents, patterns: Sequence[str]) -> set[str]:
    names = [tensor.name for tensor in contents.tensors]
    excluded: set[str] = set()
    for pattern in patterns:
        found = matching(pattern, names)
        if not found:
            _refuse_old_names("exclude", pattern, contents)
            if not matching(pattern, contents.skipped):
                raise matches_nothing("exclude", pattern, names)
        excluded |= found
    return excluded


def _refuse_old_names(key: str, pattern: str, contents: CheckpointContents) -> None:
    """Such a pattern may match a layer's dropped slots, and would then seem to have worked."""
    new_names = {
        tensor.source_name: tensor.name for tensor in contents.tensors if tensor.source_name
    }
    old_names = sorted(matching(pattern, new_names))
    if old_names:
        raise UserError(
            f"{key}: '{pattern}' matches no tensor, as {old_names[0]} is called "
            f"{new_names[old_names[0]]} by then. Write the pattern for the new names."
        )


def drop_optimizer(contents: CheckpointContents) -> set[str]:
    """Return the names of what is dropped."""
    state = _optimizer_state(contents.tensors)
    contents.keep(lambda name: name not in state, "optimizer state")
    return state


def matching(pattern: str, names: Iterable[str]) -> set[str]:
    """A shell pattern for the whole name, or the name itself, brackets and all."""
    return {name for name in names if name == pattern or fnmatchcase(name, pattern)}


def matches_nothing(
    key: str, pattern: str, names: Sequence[str], what: str = "tensor"
) -> UserError:
    nearest = difflib.get_close_matches(pattern, names, n=3, cutoff=0)
    return UserError(
        f"{key}: '{pattern}' matches no {what}.{did_you_mean(pattern, nearest)} "
        f"Correct or remove it. The nearest names are: {', '.join(nearest)}"
    )


# Without this part, an average's name is its variable's: in TF1, and in TF2's optimiser slots.
_AVERAGE_SUFFIX = re.compile(
    r"/(ExponentialMovingAverage|ema)\Z|/\.OPTIMIZER_SLOT/.+/average(?=/\.ATTR)"
)
_EMA_DICT = re.compile(r"(?i)(.+_)?ema(_.+)?")  # state_dict_ema, ema_model


def _use_moving_averages(contents: CheckpointContents, layer_names: dict[str, str]) -> None:
    shapes = {tensor.name: tensor.shape for tensor in contents.tensors}
    candidates = [
        *_tensorflow_averages(shapes),
        *_keras_averages(layer_names),
        *_torch_averages(shapes),
    ]
    pairs = {
        (raw, average)
        for raw, average in candidates
        if raw in shapes and shapes[raw] == shapes.get(average)
    }
    if not pairs:
        raise UserError(
            "moving_averages: no tensor has one, such as NAME/ExponentialMovingAverage beside "
            "NAME. Remove the setting. If they go by other names, use `include` and `rename`."
        )
    uses = Counter(name for pair in pairs for name in pair)
    unclear = [
        f"{raw}: {average}" for raw, average in sorted(pairs) if uses[raw] > 1 or uses[average] > 1
    ]
    if unclear:
        raise UserError(
            "moving_averages: these tensors and averages do not pair off one to one. Choose "
            "among them with `include` and `rename` instead:",
            unclear,
        )
    raw_of = {average: raw for raw, average in pairs}
    replaced = set(raw_of.values())
    contents.keep(lambda name: name not in replaced, "replaced by its moving average")
    for index, tensor in enumerate(contents.tensors):
        if tensor.name in raw_of:
            contents.tensors[index] = tensor.renamed(raw_of[tensor.name]).changed("moving average")
    contents.tensors.sort(key=lambda tensor: tensor.name)
    say(f"moving_averages: taken for {counted(len(pairs), 'tensor')}.")


def _tensorflow_averages(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    for name in names:
        if _AVERAGE_SUFFIX.search(name):
            yield _AVERAGE_SUFFIX.sub("", name), name


def _keras_averages(layer_names: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Keras 3 calls the average of `stem/kernel` `<optimiser>/stem_kernel_average`."""
    owners = defaultdict(list)
    for key, name in layer_names.items():
        owners[f"{name.replace('/', '_')}_average"].append(key)
    for key, name in layer_names.items():
        yield from ((raw, key) for raw in owners.get(name.rpartition("/")[2], ()))


def _torch_averages(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """A second state dict beside the model's. A wrapper may have put `module.` in either."""
    raws = defaultdict(list)
    averages = []
    for name in names:
        top, _, inner = name.partition("/")
        if inner and "/" not in inner:
            key = re.sub(r"\A(module\.)+", "", inner)
            if _EMA_DICT.fullmatch(top):
                averages.append((key, name))
            else:
                raws[key].append(name)
    return ((raws[key][0], name) for key, name in averages if len(raws[key]) == 1)


OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
VARIABLE_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


def _layer_names(contents: CheckpointContents) -> dict[str, str]:
    """By the checkpoint's own names. Several tensors may have the same one."""
    for tensor in contents.tensors:
        if tensor.name == OBJECT_GRAPH and tensor.dtype == STRING:
            return _names_in_object_graph(b"".join(tensor.whole().flat))
    return contents.layer_names()


def _names_in_object_graph(data: bytes) -> dict[str, str]:
    names = {}
    try:
        for node in Message(data).messages(1):  # TrackableObjectGraph.nodes
            for attribute in node.messages(2):
                full_name, checkpoint_key = attribute.text(2), attribute.text(3)
                names[checkpoint_key] = full_name
    except WireError:
        raise UserError(f"{OBJECT_GRAPH} is damaged. Copy the checkpoint again.") from None
    return names


def _use_layer_names(contents: CheckpointContents, names: dict[str, str]) -> None:
    """A tensor with no name of its own keeps its path."""
    if not names:
        raise UserError(
            "layer_names: this checkpoint stores no other names than its own. Only TF2's "
            "checkpoints and Keras's files do, except those of early Keras 3. Remove the setting."
        )
    contents.keep(lambda name: name != OBJECT_GRAPH, "it describes the old names")
    paths = {tensor.name: tensor.name.removesuffix(VARIABLE_VALUE) for tensor in contents.tensors}
    wanted = {key: names.get(key, "") for key in paths}
    uses = Counter(name for key in paths for name in {wanted[key], paths[key]})
    own = {key: name for key, name in wanted.items() if uses[name] == 1}
    own = {key: name for key, name in own.items() if name not in ("", "Variable")}
    others = [path for key, path in paths.items() if key not in own]
    if others:
        say(
            f"layer_names: no name, or a shared one, for {counted(len(others), 'tensor')}, "
            f"kept as: {examples(others)}"
        )
    new_names = paths | own
    contents.tensors = [tensor.renamed(new_names[tensor.name]) for tensor in contents.tensors]
    contents.tensors.sort(key=lambda tensor: tensor.name)


_ATTRIBUTES = "/.ATTRIBUTES/"
_SLOT = re.compile(r"/\.OPTIMIZER_SLOT/(.+)/[^/]+/\.ATTRIBUTES/")
_KERAS_3_COUNTER = re.compile(r"(.+)/_iterations/\.ATTRIBUTES/")
# Keras 3 may file the model's own weights under its optimiser, as the shortest path to them.
_MODEL_WEIGHTS = "/_trainable_variables/"
_KERAS_FILE = re.compile(r"(.+/)?optimizer/(.+/)?vars/\d+|optimizer_weights/.+")
_STATE_DICT = re.compile(r"(?i)(\w+_)?opt(im(izer)?)?s?(_\w+)?/(.+/)?state/\d+/.+")  # PyTorch's
_TF1 = re.compile(
    r".+/(adam_[mv]|adafactor_v[rc]?|Adam|AdamWeightDecayOptimizer|Adadelta|Adagrad|Ftrl|LAMB"
    r"|Momentum|RMSProp)(_\d+)?|(.+/)?(beta[12]_power(_\d+)?|global_step)"
)
# Named and shaped as slots are, but often the very weights that are wanted.
_NO_SLOT = re.compile(r"ExponentialMovingAverage(_\d+)?|ema|biased|mask")


def _optimizer_state(tensors: Sequence[LazyTensor]) -> set[str]:
    """The names of slots and step counters."""
    shapes = {tensor.name: tensor.shape for tensor in tensors}
    optimizers = {"optimizer"}  # their paths in a TF2 checkpoint
    for name in shapes:
        if match := _SLOT.search(name) or _KERAS_3_COUNTER.match(name):
            optimizers.add(match[1])
    state = set()
    for name in shapes:
        if _ATTRIBUTES in name:
            is_state = _belongs_to_optimizer(name, optimizers)
        else:
            is_state = _is_named_slot(name, shapes)
        if is_state:
            state.add(name)
    return state


def _belongs_to_optimizer(name: str, optimizers: set[str]) -> bool:
    if _SLOT.search(name):
        return True
    parents = (name[: slash.start()] for slash in re.finditer("/", name))
    return _MODEL_WEIGHTS not in name and not optimizers.isdisjoint(parents)


def _is_named_slot(name: str, shapes: dict[str, tuple[int, ...]]) -> bool:
    if _TF1.fullmatch(name) or _KERAS_FILE.fullmatch(name) or _STATE_DICT.fullmatch(name):
        return True
    # A TF1 slot takes its optimiser's name, which may be anything, and lies under its variable.
    variable, _, slot = name.rpartition("/")
    return shapes.get(variable) == shapes[name] and not _NO_SLOT.fullmatch(slot)
