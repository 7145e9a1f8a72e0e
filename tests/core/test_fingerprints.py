from tensormill.core.home import workflow_root
from tensormill.plan.fingerprints import _imported_files


def test_the_quick_search_for_our_own_imports_finds_what_python_does():
    root = workflow_root() / "scripts"
    found = {
        is_ours: {one: set(_imported_files(one, root, "", is_ours)) for one in root.rglob("*.py")}
        for is_ours in (True, False)
    }
    assert found[True] == found[False]
    assert root / "tensormill/exports/maker.py" in found[True][root / "tensormill/exports/shard.py"]
