"""Installs the wheel and the npm package in $PACELINE_PACKAGES where there is no Rust, and uses them."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from limited_api import LimitedApi
from running import CACHE, Case

TESTS = Path(__file__).resolve().parent
PACKAGES = Path(os.environ["PACELINE_PACKAGES"])
FOLDERS = os.environ["PATH"].split(os.pathsep)
NO_RUST = os.pathsep.join(it for it in FOLDERS if not shutil.which("cargo", path=it))


def examples(folder, language):
    readme = (TESTS.parent / folder / "README.md").read_text()
    return re.findall(rf"```{language}\n(.*?)```", readme, re.DOTALL)


class Packages(Case):
    @classmethod
    def setUpClass(cls):
        cls.home = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.python = cls.home / "venv/bin/python"
        cls.commands = [cls.home / it / "paceline" for it in ("venv/bin", "node_modules/.bin")]
        (cls.home / "package.json").write_text("{}")
        hosts = ["--requirement", TESTS / "programs/hosts.txt"]
        for command in [
            [sys.executable, "-m", "venv", "venv"],
            [cls.python, "-m", "pip", "install", "--quiet", *PACKAGES.glob("*-abi3-*.whl"), *hosts],
            ["npm", "install", "--offline", "--silent", *PACKAGES.glob("*.tgz")],
        ]:
            subprocess.run(command, cwd=cls.home, env=os.environ | {"PATH": NO_RUST}, check=True)
        for module in (CACHE / "programs/node_modules").glob("[!.]*"):
            (cls.home / "node_modules" / module.name).symlink_to(module)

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
        models = self.enterContext(LimitedApi())
        variables = dict.fromkeys(["OPENAI_BASE_URL", "GITHUB_API_URL"], models.url)
        for command, sources, printed in [
            (python, examples(".", "python"), ["{200}"]),
            (
                python,
                examples("bindings/python", "python"),
                ["50", "50", "\n".join(["{200}"] * 5), "True 20.0"],
            ),
            (node, examples(".", "js"), ["Set(1) { 200 }"]),
            (node, examples("bindings/node", "js"), ["50", "Set(1) { 200 }", "200 true 20"]),
        ]:
            for source, expected in zip(sources, printed, strict=True):
                source = source.replace("http://127.0.0.1:8429", api)
                source = source.replace("api.openai.com", models.host)
                example = self.start(*command, source, OPENAI_API_KEY="not-a-secret", **variables)
                self.assertEqual(self.finish(example).strip(), expected)
        self.assertEqual((models.accepted.total(), models.refused), (150, 0))
        self.assertIn(api.removeprefix("http://"), self.paceline("status").stdout)
        verdict = self.paceline("verify", "--for", "8s")
        self.assertIn("Pass.", verdict.stdout + verdict.stderr)

    def test_the_python_package(self):
        path = os.pathsep.join(map(str, [TESTS, TESTS / "programs"]))
        for module in ("check_python", "check_install"):
            self.finish(self.start(self.python, "-B", "-m", "unittest", module, PYTHONPATH=path))

    def test_the_node_package_in_a_whole_program(self):
        script = shutil.copy(TESTS / "programs/check_install.mjs", self.home)
        with LimitedApi() as api:
            self.finish(self.start("node", script, API=api.url))

    def test_the_node_package_has_types_for_both_kinds_of_module(self):
        source = 'import "paceline/install"; import { fetch } from "paceline";'
        source += "export const own: typeof globalThis.fetch = fetch;"
        for name in ("app.cts", "app.mts"):
            (self.home / name).write_text(source)
        options = [
            "--noEmit",
            "--strict",
            "--module",
            "node16",
            "--types",
            "node",
            "--lib",
            "es2023",
        ]
        tsc = CACHE / "programs/node_modules/.bin/tsc"
        self.finish(self.start(tsc, *options, "--skipLibCheck", "app.cts", "app.mts"))

    def test_a_bundle_runs_beside_the_package_and_otherwise_says_what_to_add(self):
        (self.home / "bundled.js").write_text('console.log(require("paceline").status())')
        esbuild = [CACHE / "programs/node_modules/.bin/esbuild", "bundled.js", "--bundle"]
        for folder, said in [(self.home, "[]"), (self.work, "--external:paceline")]:
            self.finish(self.start(*esbuild, "--platform=node", f"--outfile={folder}/out.cjs"))
            self.assertIn(said, self.start("node", folder / "out.cjs").communicate(timeout=60)[0])

    def test_real_clients_are_no_worse_off_than_alone(self):
        alone = [sys.executable, TESTS.parent / "arena/alone", "--quick", "--packages", PACKAGES]
        done = subprocess.run(alone, capture_output=True, text=True, timeout=900, check=False)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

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
