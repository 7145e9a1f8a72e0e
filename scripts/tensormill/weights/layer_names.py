"""Calling the tensors of TF2 and Keras by their layers' names, such as `stem/kernel`."""

from collections import Counter

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.weights.readers.wire import DamageError, Message
from tensormill.weights.tensor import STRING, Contents

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
VARIABLE_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


def layer_names(contents: Contents) -> dict[str, str]:
    """By the checkpoint's own names. Several tensors may have the same one."""
    graphs = [one for one in contents.tensors if (one.name, one.dtype) == (OBJECT_GRAPH, STRING)]
    if not graphs:
        return contents.layer_names()
    try:
        nodes = Message(b"".join(graphs[0].whole().flat)).messages(1)
        return {one.text(3): one.text(2) for node in nodes for one in node.messages(2)}
    except DamageError:
        raise UserError(f"{OBJECT_GRAPH} is damaged. Copy the checkpoint again.") from None


def use_layer_names(contents: Contents, names: dict[str, str]) -> None:
    """A tensor with no name of its own keeps its path."""
    if not names:
        raise UserError(
            "layer_names: this checkpoint stores no other names than its own. Only TF2's "
            "checkpoints and Keras's files do, except those of early Keras 3. Remove the setting."
        )
    contents.keep(lambda name: name != OBJECT_GRAPH, "it describes the old names")
    paths = {one.name: one.name.removesuffix(VARIABLE_VALUE) for one in contents.tensors}
    wanted = {key: names.get(key, "") for key in paths}
    uses = Counter(name for key in paths for name in {wanted[key], paths[key]})
    own = {key: name for key, name in wanted.items() if uses[name] == 1}
    own = {key: name for key, name in own.items() if name not in ("", "Variable")}
    if others := [path for key, path in paths.items() if key not in own]:
        say(
            f"layer_names: no name, or a shared one, for {counted(len(others), 'tensor')}, "
            f"kept as: {examples(others)}"
        )
    contents.tensors = [one.renamed(own.get(one.name, paths[one.name])) for one in contents.tensors]
    contents.tensors.sort(key=lambda tensor: tensor.name)
