import pytest

from support.ocr_data import OUT, report


class Preflight:
    """`tensormill ocr` with no model, which needs no Paddle."""

    def __init__(self, cli):
        self._cli = cli

    def passes(self, *flags, config="rec.yml", out=OUT):
        return self._cli("ocr", "-c", config, "--out", out, "--no-model", *flags)

    def fails(self, *flags, config="rec.yml", out=OUT):
        return self._cli.refuses("ocr", "-c", config, "--out", out, "--no-model", *flags)

    def passes_once_fixed(self, *flags):
        """Return the second preflight's report."""
        self.passes(*flags, config=OUT / "fixed/config.yml", out="again")
        again = report("again")
        assert again["repairs"] == []
        return again


@pytest.fixture
def preflight(cli):
    return Preflight(cli)
