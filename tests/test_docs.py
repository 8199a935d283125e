"""Runs the README's examples as they are written, and follows every link in the docs."""

import os
import re
import signal
import subprocess
from pathlib import Path

from running import PACELINE, Case

ROOT = Path(__file__).resolve().parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


class Docs(Case):
    def run_script(self, script):
        path = f"{Path(PACELINE).parent}:{os.environ['PATH']}"
        with (self.work / "said").open("w+") as said:
            options = {"cwd": self.work, "env": {**self.env, "PATH": path}, "stderr": said}
            shell = subprocess.Popen(
                ["bash", "-e", "-c", script], stdout=said, process_group=0, **options
            )
            try:
                code = shell.wait(120)
            finally:
                os.killpg(shell.pid, signal.SIGKILL)
            said.seek(0)
            output = said.read()
        self.assertEqual(code, 0, output)
        return output

    def test_the_readme_s_commands(self):
        scripts = [block for block in blocks("README.md", "sh") if "cargo" not in block]
        self.assertIn("Pass.", self.run_script("".join(scripts)))
        self.assertEqual(len((self.work / "everyone.csv").read_text().splitlines()), 103)

    def test_the_webhook_rehearsal(self):
        self.assertIn("1 delivered", self.run_script(blocks("docs/webhooks.md", "sh")[-1]))

    def test_every_link_leads_somewhere(self):
        for page in [
            ROOT / "README.md",
            *ROOT.glob("docs/*.md"),
            *ROOT.glob("bindings/*/README.md"),
        ]:
            for path, part in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
                with self.subTest(page=page.name, path=path, part=part):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    if part:
                        titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                        self.assertIn(part, [title.replace(" ", "-") for title in titles])
