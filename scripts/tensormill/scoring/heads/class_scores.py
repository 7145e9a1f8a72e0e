"""A table with each box's score for each class, as DETR and SSD give: what its values are."""

from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple

from tensormill.fields import ANY_CASE
from tensormill.scoring.heads.base import sigmoid, softmax
from tensormill.scoring.heads.detector import Detector, MultiLabel
from tensormill.scoring.lazy import Array, np

Activation = Literal["softmax", "sigmoid"]
_SLACK = 0.1  # for the error of quantised values


class ClassScoreOptions(Detector.Options):
    activation: Annotated[Activation, ANY_CASE] | None = None
    """What a DETR's or an SSD's class scores were trained for. By default their values tell."""
    logits: bool | None = None
    """Whether scores are logits, and not yet probabilities. A YOLO takes a list of outputs too."""
    multi_label: MultiLabel = None


class ScoreForm(NamedTuple):
    activation: Activation
    are_logits: bool

    def probabilities(self, table: Array) -> Array:
        table = table.astype(np.float32)
        if not self.are_logits:
            return table
        return softmax(table) if self.activation == "softmax" else sigmoid(table)

    def __str__(self) -> str:
        if self.are_logits:
            return f"logits for a {self.activation}"
        return f"probabilities from a {self.activation}"


def settle_score_form(
    head: Detector, options: ClassScoreOptions, tables: Iterable[Array], known: Activation | None
) -> ScoreForm:
    """From some samples' tables of boxes x classes. `known` is what the model's files say."""
    rows = []
    for table in tables:
        if table.size:
            rows.append(_row_facts(table))
        if table.shape[1] == 1:  # which leaves no room for a softmax's background
            known = "sigmoid"
    found = ScoreForm("softmax", are_logits=True)
    if rows:
        found = _form_of(np.concatenate(rows, axis=1), options.logits)
    form = found._replace(activation=options.activation or known or found.activation)
    head.record(activation=form.activation, logits=form.are_logits)
    keys = []
    if not (options.activation or known):
        keys.append(f"`activation: {'sigmoid' if form.activation == 'softmax' else 'softmax'}`")
    if options.logits is None and not form.are_logits:
        keys.append("`logits: true`")
    if keys:
        head.assume(f"the class scores are {form}. If not, set {' or '.join(keys)}")
    return form


def _row_facts(table: Array) -> Array:
    """For each box: its lowest and its highest value, their sum, and the sum of their powers."""
    table = table.astype(np.float64)
    powers = np.exp(table.clip(max=50)).sum(axis=1)
    return np.stack([table.min(axis=1), table.max(axis=1), table.sum(axis=1), powers])


def _form_of(row_facts: Array, are_logits: bool | None) -> ScoreForm:
    lowest, highest, sums, powers = row_facts
    if are_logits is None:
        are_logits = bool(lowest.min() < -_SLACK or highest.max() > 1 + _SLACK)
    if are_logits:
        # Most boxes hold no object. A sigmoid says so with negative logits for all the classes,
        # and a softmax with a high one for the background. A log-softmax is negative too.
        is_softmax = np.median(highest) >= 0 or _are_near_one(powers)
    else:
        is_softmax = _are_near_one(sums)
    return ScoreForm("softmax" if is_softmax else "sigmoid", are_logits)


def _are_near_one(sums: Array) -> bool:
    return bool(np.mean(abs(sums - 1) < 2 * _SLACK) > 0.75)
