"""How a transformers encoder-decoder is asked for its text."""

import re
from collections.abc import Sequence
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.scoring.runners.base import CUT_SHORT, ModelNeeds

_USUAL_LIMIT = 400
_UNSET_LENGTH = 20  # transformers' default, which many models' files repeat
_WHISPERS_PROMPT = 4  # tokens: the start, the language, the task, and that it gives no times
# As NLLB, mBART and M2M100 write them.
_LANGUAGE_TOKEN = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}|[a-z]{2}_[A-Z]{2}|__[a-z]{2,3}__")


class Writer:
    def __init__(
        self,
        name: str,
        model: Any,
        tokenizer: Any,
        needs: ModelNeeds,
        beams: int | None,
        max_new_tokens: int | None,
    ) -> None:
        if not model.config.is_encoder_decoder:
            raise UserError(
                f"{name} is no encoder-decoder. Let a `python` runner return its texts instead."
            )
        self._name = name
        self._tokenizer = tokenizer
        self._config = model.generation_config
        self._is_whisper = model.config.model_type == "whisper"
        self._limit = self._token_limit(model.config, max_new_tokens)
        # For `generate`. Sampling would give another score at each run.
        self.options: dict[str, Any] = {
            "max_new_tokens": self._limit,
            "do_sample": False,
            "num_return_sequences": 1,
        }
        if beams:
            self.options["num_beams"] = beams
        if self._is_whisper:
            self.options |= self._for_whisper(needs.language)
        elif getattr(tokenizer, "src_lang", None):
            self.options |= self._for_translator(needs.language)

    def text(self, ids: Sequence[int]) -> bytes:
        """In UTF-8, from what `generate` gave."""
        text: str = self._tokenizer.decode(ids, skip_special_tokens=True)
        ends = self._config.eos_token_id
        ends = ends if isinstance(ends, list) else [ends]
        new = ids if self._is_whisper else ids[1:]  # Whisper's come without their prompt
        # At the limit, some models are made to end.
        has_ended = bool(new) and new[-1] in ends and self._config.forced_eos_token_id is None
        is_cut = len(new) >= self._limit and not has_ended
        return text.encode() + (CUT_SHORT if is_cut else b"")

    def _token_limit(self, model_config: Any, given: int | None) -> int:
        decoder = getattr(model_config, "decoder", model_config)
        positions = getattr(decoder, "max_position_embeddings", None)
        room = positions and positions - 1
        if self._is_whisper:
            room = model_config.max_target_positions - _WHISPERS_PROMPT
        if given and room and given > room:
            raise UserError(f"{self._name} writes at most {room:,} tokens. Lower `max_new_tokens`.")
        length = self._config.max_length or 0
        own = length - 1 if length > _UNSET_LENGTH else _USUAL_LIMIT
        limit: int = given or self._config.max_new_tokens or own
        return min(limit, room or limit)

    def _for_whisper(self, language: str | None) -> dict[str, Any]:
        if getattr(self._config, "is_multilingual", None) is False:
            if language not in (None, "en"):
                raise UserError(
                    f"{self._name} knows only English. Name a multilingual model, or correct "
                    "`language`."
                )
            return {}
        known = getattr(self._config, "lang_to_id", {})
        if language and f"<|{language}|>" not in known:
            raise UserError(
                f"the generation_config.json of {self._name} does not list {language}. "
                "Correct `language`, or remove it to have the model detect that."
            )
        return {"language": language, "task": "transcribe"} if known else {}

    def _for_translator(self, language: str | None) -> dict[str, Any]:
        """A multilingual model writes in the language whose token it is made to start with."""
        vocabulary = self._tokenizer.get_vocab()
        ids = {
            token.strip("_"): vocabulary[token]
            for token in sorted(filter(_LANGUAGE_TOKEN.fullmatch, vocabulary))
        }
        start = self._config.decoder_start_token_id
        starts_with_language = start is None or start in ids.values()  # as the first mBART does
        key = "decoder_start_token_id" if starts_with_language else "forced_bos_token_id"
        if not language and getattr(self._config, key) in ids.values():
            return {}  # it was tuned for one
        fitting = [code for code in ids if language in (code, code.partition("_")[0])]
        if len(fitting) != 1:
            near = [code for code in ids if language and code.startswith(language[:2])]
            raise UserError(
                f"{self._name} translates into many languages. Set `language` to one of its "
                f"codes, such as {examples(near or list(ids), 6)}."
            )
        return {key: ids[fitting[0]]}
