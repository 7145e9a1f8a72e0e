from pathlib import Path

import pytest

DEEP = b"images: " + b"[" * 5000 + b"]" * 5000


@pytest.mark.parametrize(
    ("data", "flags", "cause"),
    [
        (DEEP, ["--configfile", "bad.yaml"], "nesting is deeper than 20 levels"),
        (DEEP, ["--configfile=bad.yaml"], "nesting is deeper than 20 levels"),
        (DEEP, ["--configfiles", "good.yaml", "bad.yaml", "--", "all"], "nesting is deeper"),
        ("images:".encode("utf-16"), ["--configfile", "bad.yaml"], "not in UTF-8"),
    ],
    ids=range(4),
)
def test_a_bad_config_file_gets_one_line(cli, monkeypatch, data, flags, cause):
    monkeypatch.setattr("os.execve", lambda *_: pytest.fail("Snakemake was started"))
    Path("good.yaml").write_text("images:\n")
    Path("bad.yaml").write_bytes(data)
    [line] = cli.refuses("run", "-n", *flags).splitlines()
    assert line.startswith("error: bad.yaml")
    assert cause in line
