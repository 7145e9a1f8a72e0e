"""Storing what a language model predicts in place of its logits, of which a block has megabytes."""

from collections.abc import Sequence

from tensormill.core.errors import UserError
from tensormill.scoring.lazy import Array, Export, np
from tensormill.scoring.next_tokens import Corpus, Predictions, logits_among, predictions_of
from tensormill.scoring.outputs import BadResultError, OutputsRecord


class Condenser:
    def __init__(self, record: OutputsRecord, export: Export) -> None:
        self._record = record
        self._export = export
        self._corpus = Corpus(export)
        recipes_model = export.provided.get("model") or {}
        self._vocabulary = (recipes_model | record.model).get("vocabulary_size")

    def __call__(self, row: int, outputs: Sequence[Array]) -> Predictions:
        block = self._corpus.block(row)
        # A user's function names its outputs only as it runs.
        names = self._record.names or list(map(str, range(len(outputs))))
        try:
            name, logits = logits_among(dict(zip(names, outputs, strict=True)), block.length)
            logits = self._dequantised(name, logits)
            return predictions_of(logits, block, self._vocabulary, self._corpus.sampled(row, block))
        except BadResultError as error:
            raise UserError(
                f"{self._record.origin} on {self._export.samples[row].stem}: {error}. "
                "Check that it is a language model with its last layer, and that the recipe is its."
            ) from None

    def _dequantised(self, name: str, logits: Array) -> Array:
        if logits.dtype.kind == "f":
            return logits
        for output in self._record.signature:
            if output.name == name and len(output.scale) == 1:
                [scale] = output.scale  # the zero point changes no probability
                values: Array = logits * np.float32(scale)
                return values
        raise UserError(
            f"{self._record.origin}: the output {name} is {logits.dtype}: quantised codes, which "
            "must be dequantised. Type in their scale in `signature`."
        )
