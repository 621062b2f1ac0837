"""Run the examples of the README and the docs, and the notebooks.

    python scripts/run_examples.py [PAGE ...]

A page runs from top to bottom in an empty folder: its Python blocks in one namespace, and the
lines of its shell blocks that start with ``qrc``. ``<!-- not run -->`` before a block skips it.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"(<!-- not run -->\s*)?^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def as_program(page):
    lines = ["import subprocess as _subprocess"]
    for skipped, language, body in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python" and not skipped:
            lines.append(body)
        elif language == "sh" and not skipped:
            commands = re.findall(r"^qrc .*", body.replace("\\\n", " "), re.MULTILINE)
            lines += [f"_subprocess.run({line!r}, shell=True, check=True)" for line in commands]
    return "\n".join(lines)


def run(page, folder):
    if page.suffix == ".ipynb":
        notebook = nbformat.read(page, as_version=4)
        NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
        return
    command = [sys.executable, "-c", as_program(page)]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{page.name} failed:\n{result.stdout[-2000:]}\n{result.stderr[-4000:]}")


def main():
    every = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")]
    for page in [Path(name) for name in sys.argv[1:]] or sorted(every):
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            run(page, folder)
        print(f"{page.name}: ran in {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
