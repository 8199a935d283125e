"""The Python and Node packages, put together from one release build. pip and npm would each make
another."""

import shutil
import subprocess
from pathlib import Path

from .definition import ROOT

PROJECT = ROOT.parent


def assemble(site_packages: Path, node_modules: Path) -> None:
    subprocess.run(["cargo", "build", "--release", "--workspace"], cwd=PROJECT, check=True)
    built = PROJECT / "target/release"
    shutil.copytree(PROJECT / "bindings/python/python", site_packages, dirs_exist_ok=True)
    shutil.copy(built / "libpaceline_python.so", site_packages / "paceline/_native.abi3.so")
    node, unused = node_modules / "paceline", shutil.ignore_patterns("node_modules", "native")
    shutil.copytree(PROJECT / "bindings/node", node, ignore=unused, dirs_exist_ok=True)
    (node / "native").mkdir(exist_ok=True)
    shutil.copy(built / "libpaceline_node.so", node / "native/addon.node")
