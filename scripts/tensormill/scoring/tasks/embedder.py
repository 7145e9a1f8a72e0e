"""From an embedder's outputs to a text's embedding, and to the similarity of two."""

from collections.abc import Callable
from typing import Literal

from tensormill.core.errors import UserError
from tensormill.recipes.sentence_models import SentenceModel
from tensormill.scoring.lazy import Array, np
from tensormill.scoring.outputs import BadResultError

# These have sentence-transformers' names.
PoolingMode = Literal["mean", "cls", "lasttoken", "max", "weightedmean", "mean_sqrt_len_tokens"]
SimilarityName = Literal["cosine", "dot", "euclidean", "manhattan"]

_POOLINGS: dict[str, Callable[[Array], Array]] = {  # each takes the real tokens' vectors
    "mean": lambda rows: rows.mean(axis=0),
    "cls": lambda rows: rows[0],
    "lasttoken": lambda rows: rows[-1],
    "max": lambda rows: rows.max(axis=0),
    "weightedmean": lambda rows: np.average(rows, axis=0, weights=np.arange(len(rows)) + 1),
    "mean_sqrt_len_tokens": lambda rows: rows.sum(axis=0) / np.sqrt(len(rows)),
}
_SIMILARITIES: dict[str, Callable[[Array, Array], float]] = {
    "cosine": lambda first, second: float(first @ second),  # of vectors that have length 1
    "dot": lambda first, second: float(first @ second),
    "euclidean": lambda first, second: -float(np.linalg.norm(first - second)),
    "manhattan": lambda first, second: -float(np.abs(first - second).sum()),
}
_APPLIED_MODULES = ("Normalize", "Dropout")  # the latter acts only in training
_OWN_POOLING = (
    "Score a copy that ends in the whole embedding, such as an ONNX export with "
    "`output: sentence_embedding`."
)


class Embedder:
    """`pooling` and `similarity` are the user's, and come before the model's own."""

    def __init__(
        self,
        model: SentenceModel,
        pooling: PoolingMode | None,
        similarity: SimilarityName | None,
        has_prefix: bool,
    ) -> None:
        self._model = model
        self._is_pooling_given = pooling is not None
        self._has_prefix = has_prefix
        self.modes = (pooling,) if pooling else model.pooling
        self.similarity_name = similarity or model.similarity
        # Those with weights, which a model's own graph must hold.
        self.own_modules = [name for name in model.further_modules if name not in _APPLIED_MODULES]
        if self.similarity_name not in _SIMILARITIES:
            raise UserError(
                f"the model compares texts by {self.similarity_name}, which is not supported. "
                "Use `task: custom`, or choose another `similarity`."
            )

    def pooled(self, rows: Array) -> Array:
        """`rows` are the vectors of a text's real tokens."""
        self._require_poolable(rows.shape[1])
        if not len(rows):
            raise BadResultError("the text has no tokens to pool")
        rows = rows.astype(np.float64)
        return np.concatenate([_POOLINGS[mode](rows) for mode in self.modes])

    def embedding(self, pooled: Array) -> Array:
        """It is the same whether or not a device has normalised its vector, where that is moot."""
        vector = pooled.astype(np.float64)
        if "Normalize" in self._model.further_modules:
            vector = _normalised(vector)
        vector = vector[: self._model.truncate_dim]
        return _normalised(vector) if self.similarity_name == "cosine" else vector

    def similarity(self, first: Array, second: Array) -> float:
        if len(first) != len(second):
            raise BadResultError(f"embeddings of {len(first):,} and of {len(second):,} values")
        return _SIMILARITIES[self.similarity_name](first, second)

    def _require_poolable(self, width: int) -> None:
        if self.own_modules:
            raise UserError(
                f"the model's modules.json lists {', '.join(self.own_modules)}, which these "
                f"vectors of tokens have not been through. {_OWN_POOLING}"
            )
        if self._has_prefix and not self._model.include_prompt and self.modes != ("lasttoken",):
            raise UserError(
                "the model leaves the tokens of its `prefix` out of the pooling, which is not "
                "supported. Score a copy that pools them itself."
            )
        remedy = f"Set `pooling` as its authors do: {', '.join(_POOLINGS)}."
        if not self.modes or not _POOLINGS.keys() >= set(self.modes):
            raise UserError(
                "the model gives a vector for each token, and no sentence-transformers file says "
                f"how to pool those. {remedy}"
            )
        if not self._is_pooling_given and self._model.width not in (None, width):
            raise UserError(
                f"the model gives {width:,} values for a token, so it is not the model of the "
                f"recipe or the reference, which gives {self._model.width:,}. {remedy}"
            )


def _normalised(vector: Array) -> Array:
    return vector / max(float(np.linalg.norm(vector)), 1e-30)
