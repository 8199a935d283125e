// Builds the addon and the command for this machine, into native/. PACELINE_PROFILE=dev is quicker.
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync } from "node:fs";

const profile = process.env.PACELINE_PROFILE ?? "release";
const args = ["build", "--locked", "-p", "paceline-cli", "-p", "paceline-node"];
const output = execFileSync(
  "cargo",
  [...args, "--profile", profile, "--message-format", "json-render-diagnostics"],
  { encoding: "utf8", maxBuffer: 1 << 28, stdio: ["ignore", "pipe", "inherit"] },
);

mkdirSync("native", { recursive: true });
for (const line of output.trim().split("\n")) {
  const { target, executable, filenames } = JSON.parse(line);
  // Windows needs the ending, and other systems take no notice of it.
  if (executable && target.name === "paceline") copyFileSync(executable, "native/paceline.exe");
  if (filenames && target.name === "paceline_node") copyFileSync(filenames[0], "native/addon.node");
}
