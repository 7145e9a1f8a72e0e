"""What `similarity` and `ranking` share: one score for each pair of texts."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, FiniteFloat

from tensormill.core.errors import UserError
from tensormill.recipes.sentence_models import SentenceModel
from tensormill.scoring.heads.base import Expected, sigmoid
from tensormill.scoring.heads.sentences import Sentences
from tensormill.scoring.lazy import Array, Export, np
from tensormill.scoring.outputs import Named
from tensormill.scoring.real_positions import RealPositions
from tensormill.scoring.runners.base import ModelNeeds
from tensormill.scoring.tasks.answers import Answers
from tensormill.scoring.tasks.base import Decoded, Task, TaskInputs
from tensormill.scoring.tasks.embedder import Embedder, PoolingMode, SimilarityName
from tensormill.scoring.tasks.grades import has_labels, label_names, pair_grades


def _with_text_keys(value: Any) -> Any:
    """YAML makes a number of a label such as 2."""
    return {str(key): grade for key, grade in value.items()} if isinstance(value, dict) else value


class TextPairs(Task):
    """An embedder takes each text of a pair on its own, and a cross-encoder both together."""

    heads = (Sentences,)
    kinds = ("texts",)
    model_needs = ModelNeeds(
        batch=32,
        is_backbone=True,
        whole_models="ForSequenceClassification$",
        takes_first_output=True,
    )
    is_heavy = False
    keeps_outputs = False
    model_keys = ("pooling", "similarity", "sigmoid")
    no_truth_remedy = "Give each pair a label"
    unit = "pair"

    class Options(Task.Options):
        pooling: PoolingMode | None = None
        """How the vectors of a text's tokens become one. By default as the model's files say."""
        similarity: SimilarityName | None = None
        """How two embeddings are compared. By default as the model's files say, or else cosine."""
        grades: Annotated[dict[str, FiniteFloat], BeforeValidator(_with_text_keys)] | None = None
        """A number for each named label, higher for a better match: {exact: 2, unrelated: 0}."""

    options: Options
    head: Sentences

    def __init__(self, options: Options, inputs: TaskInputs) -> None:
        super().__init__(options, inputs)
        self.model = SentenceModel.from_facts(inputs.model) or SentenceModel()
        self.is_joint = _is_joint(self.export)
        self.recipe: Mapping[str, Any] = self.export.provided.get("huggingface", {})
        self._positions = RealPositions(self.export)
        has_prefix = any(self.recipe.get("prefix") or ())
        self._embedder = Embedder(self.model, options.pooling, options.similarity, has_prefix)

    @classmethod
    def export_has_truth(cls, export: Export) -> bool:
        return has_labels(export)

    def expected(self) -> Expected:
        is_unpooled = self.options.pooling is not None
        # With `pooling`, the files that we have may be another model's.
        width = 0 if is_unpooled else self.model.width or 0
        return Expected(is_joint=self.is_joint, width=width, is_unpooled=is_unpooled)

    def load_grades(self) -> dict[int, float]:
        grades = pair_grades(self.export, self.options.grades)
        self.with_truth = grades
        names = label_names(self.export)
        if names and (any(self.export.classes.values()) or self.options.grades):
            labels = [original.label for original in self.export.originals]
            used = {names[labels[index] or 0]: grade for index, grade in grades.items()}
            self.record(grades=dict(sorted(used.items())))
        return grades

    def condensed(self, row: int, decoded: Array) -> Array:
        """A pair's score, or a text's embedding."""
        if self.is_joint:
            return decoded
        embedder = self._embedder
        if decoded.ndim == 2:
            decoded = embedder.pooled(decoded[self._positions.mask(row, len(decoded))])
            self.record(pooling=" and ".join(embedder.modes))
            if not self._positions.extent(row):
                self.assume(
                    "all positions are pooled, as the export does not tell which are padding. If "
                    "some are, let the recipe's function return an `attention_mask`"
                )
        elif embedder.own_modules:
            self.assume(
                f"the vectors have been through the model's {', '.join(embedder.own_modules)}. "
                "If not, choose the `output` that has"
            )
        return embedder.embedding(decoded)

    def pair_score(self, decoded: Decoded) -> float:
        """Higher for a better match."""
        if self.is_joint:
            [(score, _)] = decoded
            return float(score.item())
        (first, _), (second, _) = decoded
        self.record(similarity=self._embedder.similarity_name)
        # Rounded, or else the sums' last bits would put equal embeddings in an order.
        return float(np.float32(self._embedder.similarity(first, second)))

    def compared(self, outputs: Named, decoded: Array) -> Named:
        if not self.is_joint:
            return {"embedding": decoded}
        # The cosine of two single scores would only tell whether they have the same sign.
        match = decoded if self.head.gives_probability else sigmoid(decoded)
        return {"probabilities": np.concatenate([1 - match, match])}


class PairAnswers(TextPairs, Answers):
    def answer(self, index: int, decoded: Decoded) -> str:
        return f"{self.pair_score(decoded):.6g}"


def _is_joint(export: Export) -> bool:
    if not export.texts or any(len(text["parts"]) != 2 for text in export.texts):
        raise UserError(
            f"{export.folder} does not hold pairs of texts. Set the dataset's `text` to two "
            "columns, as in `text: [query, passage]`, or check `task`."
        )
    counts = {len(original.rows) for original in export.originals}
    recipe = export.provided.get("huggingface")
    if counts == {1}:
        return True
    if counts == {2} and (not recipe or recipe.get("pairs") == "separate"):
        return False
    remedy = "Remove the recipe's `overlap`"
    if not recipe:
        remedy = "Let your function return one set of tensors, or a list with one for each text"
    raise UserError(f"{export.folder} has pairs that are cut into several windows. {remedy}.")
