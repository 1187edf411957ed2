"""The manual's examples run, and its links lead somewhere. Blocks marked `sh` need data or hardware."""

import importlib
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "CONTRIBUTING.md"]
PACKAGES = ["vrkernels", "vrkernels.nn", "vrkernels.compat", "python_models"]
PACKAGES += [f"python_models.{name}" for name in ("soft_paths", "video", "image", "compat")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if blocks(page, language)]


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec("\n".join(blocks(page, "python")), {})


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("page", pages_with("bash"))
def test_shell_examples(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for block in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", block):  # the page asks its reader to save this one
            (tmp_path / named[1]).write_text(block)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["bash", "-e", "-c", "\n".join(blocks(page, "bash"))]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"}, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_name_has_a_docstring_and_is_in_the_reference(package):
    module = importlib.import_module(package)
    listed = (ROOT / "docs/reference" / f"{package.partition('.')[0]}.md").read_text("utf-8").splitlines()
    public = {name: getattr(module, name) for name in module.__all__}
    public = {name: value for name, value in public.items() if not inspect.ismodule(value)}
    assert [name for name in public if f"::: {package}.{name}" not in listed] == []
    assert [name for name, value in public.items() if not value.__doc__] == []
