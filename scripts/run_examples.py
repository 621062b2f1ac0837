"""Run the examples of the README and the docs, and the notebooks.

A page runs from top to bottom in an empty folder: its Python blocks in one namespace, and the
lines of its shell blocks that start with ``qrc``. A block after ``<!-- file: NAME -->`` is saved
under that name, and one after ``<!-- not run -->`` is skipped.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"(?:<!-- ([^\n]*) -->\s*)?^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def as_program(page):
    lines = ["import pathlib as _pathlib, subprocess as _subprocess"]
    for note, language, body in BLOCK.findall(page.read_text(encoding="utf-8")):
        if note == "not run":
            continue
        if note.startswith("file: "):
            name = note.removeprefix("file: ")
            lines.append(f"_pathlib.Path({name!r}).write_text({body!r}, encoding='utf-8')")
        elif language == "python":
            lines.append(body)
        elif language == "sh":
            commands = re.findall(r"^qrc .*", body.replace("\\\n", " "), re.MULTILINE)
            lines += [f"_subprocess.run({line!r}, shell=True, check=True)" for line in commands]
    return "\n".join(lines)


def run_notebook(path, folder):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()


def run_page(page, folder):
    """Run the page as a user's script would be run, and return what it printed."""
    script = Path(folder) / "example.py"
    script.write_text(as_program(page), encoding="utf-8")
    result = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{page.name} failed:\n{result.stdout[-2000:]}\n{result.stderr[-4000:]}")
    return result.stdout + result.stderr


def keep_pictures(page, folder):
    """Replace each picture that the page shows by the one of that name that its code saved."""
    for link in re.findall(r"!\[[^\]]*\]\(([^)]+)\)", page.read_text(encoding="utf-8")):
        for drawn in Path(folder).rglob(Path(link).name):
            shutil.copyfile(drawn, page.parent / link)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, help="by default, all of them")
    parser.add_argument("--show", action="store_true", help="print what the pages print")
    parser.add_argument("--pictures", action="store_true", help="keep the pictures that they draw")
    options = parser.parse_args()

    every = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")]
    for page in options.pages or sorted(every):
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            if page.suffix == ".ipynb":
                run_notebook(page, folder)
            else:
                printed = run_page(page, folder)
                if options.show:
                    print(printed, end="")
                if options.pictures:
                    keep_pictures(page, folder)
        print(f"{page.name}: ran in {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
