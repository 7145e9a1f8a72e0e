import pytest
import yaml

from tensormill.core.yaml_errors import explained


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a:\n\tb: 1\n", "line 2: YAML does not allow a tab"),
        ("a:\n  b\uff1a1\n  c: 2\n", "full-width colon"),
        ("a:\n  b:\xa01\n  c: 2\n", "no-break space"),
        ("```yaml\na: 1\n```\n", "Remove the ``` lines"),
        ("a: [1\nb: 2\n", "Correct that line"),
    ],
)
def test_the_cause_is_named(text, words):
    with pytest.raises(yaml.YAMLError) as raised:
        yaml.safe_load(text)
    assert words in explained(raised.value, text)
