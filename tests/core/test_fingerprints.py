from tensormill.core.home import workflow_root
from tensormill.plan.fingerprints import _imported_files


def test_the_quick_search_for_our_own_imports_finds_what_python_does():
    root = workflow_root() / "scripts"
    files = [str(path) for path in root.rglob("*.py")]
    found = {
        is_ours: {file: _imported_files(file, f"{root}/", "", is_ours) for file in files}
        for is_ours in (True, False)
    }
    assert found[True] == found[False]
    exports = f"{root}/tensormill/exports"
    assert f"{exports}/maker.py" in found[True][f"{exports}/shard.py"]
