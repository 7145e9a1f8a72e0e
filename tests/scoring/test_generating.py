"""What a Hugging Face model is asked to generate, with transformers' own settings."""

from types import SimpleNamespace

import pytest
import transformers

from tensormill.core.errors import UserError
from tensormill.scoring.runners.base import CUT_SHORT, ModelNeeds
from tensormill.scoring.runners.generating import Writer

LETTERS = SimpleNamespace(decode=lambda ids, **_: "x" * len(ids))


def writer(config, tokenizer=LETTERS, language=None, limit=None, **settings):
    model = SimpleNamespace(
        config=config, generation_config=transformers.GenerationConfig(eos_token_id=2, **settings)
    )
    return Writer("m", model, tokenizer, ModelNeeds(language=language), None, limit)


def test_whisper_gets_only_a_language_that_it_knows():
    config = transformers.WhisperConfig()
    options = writer(config, language="de", lang_to_id={"<|de|>": 9}, max_length=448).options
    assert (options["language"], options["max_new_tokens"]) == ("de", 444)
    assert "language" not in writer(config, language="en", is_multilingual=False).options
    with pytest.raises(UserError, match="knows only English"):
        writer(config, language="de", is_multilingual=False)
    with pytest.raises(UserError, match="does not list yue"):
        writer(config, language="yue", lang_to_id={"<|de|>": 9})
    with pytest.raises(UserError, match="at most 444 tokens"):
        writer(config, limit=448)


@pytest.mark.parametrize(
    ("name", "language", "token", "start", "key"),
    [
        ("NllbTokenizer", "deu", "deu_Latn", 2, "forced_bos_token_id"),
        ("MBart50Tokenizer", "de", "de_DE", 2, "forced_bos_token_id"),
        ("MBartTokenizer", "ro_RO", "ro_RO", None, "decoder_start_token_id"),
    ],
)
def test_a_multilingual_model_is_made_to_start_with_its_language(name, language, token, start, key):
    tokenizer, config = getattr(transformers, name)(), transformers.MBartConfig()
    options = writer(config, tokenizer, language, decoder_start_token_id=start).options
    assert tokenizer.convert_ids_to_tokens(options[key]) == token
    for wrong in (None, "german"):
        with pytest.raises(UserError, match="Set `language` to one of its codes"):
            writer(config, tokenizer, wrong, decoder_start_token_id=start)


def test_a_text_that_reaches_the_limit_is_marked():
    free = writer(transformers.T5Config(), limit=3)
    forced = writer(transformers.BartConfig(), limit=3, forced_eos_token_id=2)
    whisper = writer(transformers.WhisperConfig(), limit=3)
    cut = [free.text([0, 5, 5, 5]), forced.text([2, 0, 5, 2]), whisper.text([5, 5, 5])]
    whole = [free.text([0, 5, 5, 2]), forced.text([2, 0, 2]), whisper.text([5, 5])]
    assert [text.endswith(CUT_SHORT) for text in cut + whole] == [True] * 3 + [False] * 3
