"""A SentencePiece model with none of transformers' settings beside it.

Its ids are used as they are. The file does not say which special tokens go around a text.
"""

from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.recipes.hub import has_own_settings

_PATTERNS = {"none": "none", "bos": "bos", "eos": "eos", "both": "bos_eos"}  # transformers' names
_FAIRSEQ_NAME = "sentencepiece.bpe.model"
_IN_A_FOLDER = ("spiece.model", "tokenizer.model", _FAIRSEQ_NAME)
_RENUMBERED = "XLM-R, mBART, NLLB and Marian renumber the pieces"
_NAME_THE_FOLDER = "name the model's folder, with its config.json, as `huggingface`"


def bare_file(path: Path) -> Path | None:
    """`path` is what the recipe names: the file, or a folder."""
    if path.is_file():
        return path if path.suffix in (".model", ".spm") else None
    if has_own_settings(path):
        return None
    return next((path / name for name in _IN_A_FOLDER if (path / name).is_file()), None)


def usual_special_tokens(path: Path) -> str:
    """Only T5's and Llama's kinds of file tell."""
    model = _load(path)
    if path.name != _FAIRSEQ_NAME and path.suffix != ".spm":
        if model.bos_id() < 0 and (model.pad_id(), model.eos_id(), model.unk_id()) == (0, 1, 2):
            return "eos"
        if model.bos_id() >= 0 and model.is_byte(model.piece_to_id("<0x00>")):
            return "bos"
    raise UserError(
        f"{path} does not say which special tokens go around a text. Set `special_tokens` to bos, "
        f"eos, both or none. {_RENUMBERED}, so for them {_NAME_THE_FOLDER}."
    )


def tokenizer(path: Path, special_tokens: str) -> Any:
    from transformers import SentencePieceBackend

    model = _load(path)
    ids = {
        "unk": model.unk_id(),
        "bos": model.bos_id(),
        "eos": model.eos_id(),
        "pad": model.pad_id(),
    }
    pattern = _PATTERNS[special_tokens]
    for role in pattern.split("_"):
        if ids.get(role, 0) < 0:
            raise UserError(f"{path} has no {role} token. Change `special_tokens`.")
    tokens = {f"{role}_token": model.id_to_piece(ids[role]) for role in ids if ids[role] >= 0}
    return SentencePieceBackend(
        vocab_file=str(path),
        special_tokens_pattern=pattern,
        split_special_tokens=True,  # to SentencePiece, "</s>" in a text is plain text
        model_input_names=["input_ids", "attention_mask"],
        **tokens,
    )


def _load(path: Path) -> Any:
    from sentencepiece import SentencePieceProcessor

    try:
        return SentencePieceProcessor(model_file=str(path))
    except (OSError, RuntimeError):
        raise UserError(
            f"{path} is no SentencePiece model. Fetch it again, or {_NAME_THE_FOLDER}."
        ) from None
