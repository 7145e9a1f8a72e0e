"""How a model numbers its tokens' positions, for the input `position_ids`."""

from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.recipes.hub import model_config

# These give the padding the position of its token's id, and count on from there, as fairseq did.
_AFTER_PADDING = frozenset(
    {
        "camembert", "data2vec-text", "esm", "ibert", "layoutlmv3", "lilt", "longformer", "luke",
        "markuplm", "mpnet", "roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl",
        "xmod",
    }
)  # fmt: skip
_FAIRSEQ_PAD_ID = 1


def takes_positions(folder: Path) -> bool:
    """Encoder-decoder models, such as T5 and BART, have no such input."""
    return not model_config(folder).get("is_encoder_decoder")


def first_position(name: str, folder: Path, pad_id: int | None) -> int:
    """Of a text's first token. The padding gets the position before it, or else 0."""
    config = model_config(folder)
    if not takes_positions(folder):
        raise UserError(f"{name} takes no position_ids. Remove that from `inputs`.")
    if config.get("model_type") in _AFTER_PADDING:
        return int(config.get("pad_token_id", _FAIRSEQ_PAD_ID)) + 1
    if not config and pad_id == _FAIRSEQ_PAD_ID:
        raise UserError(
            f"{name} has no config.json, so its position_ids could start at 0, or at 2 as in "
            "RoBERTa. Save the model's config there too."
        )
    return 0
