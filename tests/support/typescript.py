"""TypeScript's compiler, and the one library of the example's page."""

import subprocess

from durable.project import toolchain

PACKAGES = "typescript@5.9.3", "preact@10.27.2"


def packages():
    def install(folder):
        folder.mkdir()
        (folder / "package.json").write_text("{}")
        toolchain.npm("install TypeScript", folder, "install", "--no-package-lock", *PACKAGES)

    return toolchain.installed("typescript", " ".join(PACKAGES).encode(), "TypeScript", install) / "node_modules"


def node(folder, *arguments):
    command = [toolchain.node(), *arguments]
    return subprocess.run(command, cwd=folder, env=toolchain.environment(), capture_output=True, text=True, timeout=300)


def tsc(folder, *arguments):
    """Its complaints."""
    done = node(folder, packages() / "typescript/bin/tsc", *arguments)
    return done.stdout + done.stderr
