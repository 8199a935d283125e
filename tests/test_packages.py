"""Installs the wheel and the npm package in $PACELINE_PACKAGES where there is no Rust, and uses them."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from limited_api import LimitedApi
from running import Case

TESTS = Path(__file__).resolve().parent
PACKAGES = Path(os.environ["PACELINE_PACKAGES"])
FOLDERS = os.environ["PATH"].split(os.pathsep)
NO_RUST = os.pathsep.join(it for it in FOLDERS if not shutil.which("cargo", path=it))


def examples(folder, language):
    readme = (TESTS.parent / folder / "README.md").read_text()
    return "".join(re.findall(rf"```{language}\n(.*?)```", readme, re.DOTALL))


class Packages(Case):
    @classmethod
    def setUpClass(cls):
        cls.home = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.python = cls.home / "venv/bin/python"
        cls.commands = [cls.home / it / "paceline" for it in ("venv/bin", "node_modules/.bin")]
        (cls.home / "package.json").write_text("{}")
        pins = (TESTS / "programs/requirements.txt").read_text()
        hosts = re.findall(r"^(?:httpx|openai|requests)==.*", pins, re.MULTILINE)
        for command in [
            [sys.executable, "-m", "venv", "venv"],
            [cls.python, "-m", "pip", "install", "--quiet", *PACKAGES.glob("*-abi3-*.whl"), *hosts],
            ["npm", "install", "--offline", "--silent", *PACKAGES.glob("*.tgz")],
        ]:
            subprocess.run(command, cwd=cls.home, env=os.environ | {"PATH": NO_RUST}, check=True)

    def start(self, *command, **variables):
        env = {**self.env, "PATH": NO_RUST, **variables}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = self.enterContext(subprocess.Popen(command, cwd=self.home, env=env, **pipes))
        self.addCleanup(process.kill)
        return process

    def finish(self, process):
        said = process.communicate(timeout=180)[0]
        self.assertEqual(process.returncode, 0, said)
        return said

    def test_each_package_s_command_runs_the_demo(self):
        for demo in [self.start(it, "demo") for it in self.commands]:
            self.assertIn("Paceline", self.finish(demo))

    def test_the_readmes_examples_draw_no_refusal_and_show_in_status_and_verify(self):
        api = self.serve("sandbox", "--api", "norbelys", "--limit", "20/2s")
        python, node = [self.python, "-c"], ["node", "--input-type=module", "-e"]
        for command, source, printed in [
            (python, examples(".", "python"), "{200}\n"),
            (python, examples("bindings/python", "python"), "{200}\n" * 3),
            (node, examples(".", "js"), "Set(1) { 200 }\n"),
            (node, examples("bindings/node", "js"), "Set(1) { 200 }\n"),
        ]:
            source = source.replace("http://127.0.0.1:8429", api)
            example = self.start(*command, source, OPENAI_API_KEY="not-a-secret")
            self.assertEqual(self.finish(example), printed)
        self.assertIn(api.removeprefix("http://"), self.paceline("status").stdout)
        verdict = self.paceline("verify", "--for", "8s")
        self.assertIn("Pass.", verdict.stdout + verdict.stderr)

    def test_the_python_package(self):
        path = os.pathsep.join(map(str, [TESTS, TESTS / "programs"]))
        self.finish(
            self.start(self.python, "-B", "-m", "unittest", "check_python", PYTHONPATH=path)
        )

    def test_the_node_package(self):
        script = shutil.copy(TESTS / "programs/check_node.mjs", self.home)
        with LimitedApi() as api:
            self.finish(self.start("node", "--expose-gc", script, API=api.url))
        self.assertEqual((api.refused, api.accepted["/lost"]), (0, 1))
        self.assertEqual([api.bodies.count(it) for it in (b"status=303", b"status=307")], [1, 3])
        self.assertEqual(sum(b"the content" in it for it in api.bodies), 6)

    def test_twenty_processes_of_each_language_on_one_key_are_never_refused(self):
        python = (
            "import sys, paceline; [paceline.requests.Session().get(sys.argv[1]) for _ in range(3)]"
        )
        node = "import { fetch } from 'paceline'; for (const _ of [1, 2, 3]) await fetch(process.argv[1])"
        commands = [[self.python, "-c", python], ["node", "--input-type=module", "-e", node]] * 20
        with LimitedApi() as api:
            for process in [self.start(*command, f"{api.url}/items") for command in commands]:
                self.finish(process)
        self.assertEqual((api.accepted.total(), api.refused), (120, 0))
