"""Finding conda, or installing it where there is none.

Run as a module, it prints a PATH that has conda on it.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tensormill.core.console import reporting_errors, say
from tensormill.core.errors import UserError
from tensormill.core.home import own_conda
from tensormill.core.locks import locked
from tensormill.core.ownership import reset_folder

_OLDEST_FOR_SNAKEMAKE = (24, 7, 1)
_SPECS = ["conda=26.7"]
_CONDARC = "channels: [conda-forge]\nchannel_priority: strict\nnotify_outdated_conda: false\n"


def path_with_conda() -> str:
    path = os.environ.get("PATH", os.defpath)
    link = own_conda()
    found = shutil.which("conda")
    if found and (found == str(link) or _is_recent(found)):
        return path
    if not link.exists():
        _install(link.parents[1], link)
    return f"{link.parent}{os.pathsep}{path}"


def _is_recent(conda: str) -> bool:
    """False also for micromamba under conda's name, which Snakemake cannot use."""
    try:
        answer = subprocess.run([conda, "--version"], capture_output=True, text=True, check=False)
    except OSError:
        return False
    version = re.match(r"conda (\d+)\.(\d+)\.(\d+)", answer.stdout)
    return version is not None and tuple(map(int, version.groups())) >= _OLDEST_FOR_SNAKEMAKE


def _install(prefix: Path, link: Path) -> None:
    import asyncio  # slow to load, and needed only once

    with locked(prefix.with_suffix(".lock")):
        if link.exists():
            return
        say(f"Installing conda from conda-forge in {prefix} (about a minute, once)")
        reset_folder(prefix)  # an interrupted install may have left something
        try:
            asyncio.run(_solve_and_link(prefix))
        except Exception as error:  # rattler's errors share no base class
            raise UserError(
                f"conda could not be installed in {prefix}. Mend the cause below, or put a conda "
                "24.7.1 or newer on PATH.",
                f"{type(error).__name__}: {error}".splitlines(),
            ) from None
        # rattler leaves no bytecode, and conda starts once for every job.
        compile_all = [f"{prefix}/bin/python", "-m", "compileall", "-qq", "-j0", f"{prefix}/lib"]
        subprocess.run(compile_all, check=False, capture_output=True)
        (prefix / ".condarc").write_text(_CONDARC)
        link.parent.mkdir()
        link.symlink_to(prefix / "bin" / "conda")  # last: it marks the install as whole


async def _solve_and_link(prefix: Path) -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], _SPECS, virtual_packages=machine)
    await rattler.install(packages, prefix, show_progress=False)


if __name__ == "__main__":
    with reporting_errors():
        print(path_with_conda())
