"""MkDocs hooks: the pages that are not in docs/, links from the list of names, and mathematics."""

import html
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from mkdocs.structure.files import File, Files

import mrfjax

ROOT = Path(__file__).parents[1]
_FROM_THE_ROOT = {"index.md": "README.md", "CONTRIBUTING.md": "CONTRIBUTING.md", "CHANGELOG.md": "CHANGELOG.md"}
_TITLES = {"icpc": "ICPC", "io": "Files"}


def _public() -> Iterator[tuple[str, str, str]]:
    """Each public name, with its page and the path under which its docstring is found."""
    for name in mrfjax.__all__:
        value = getattr(mrfjax, name)
        if inspect.ismodule(value):
            yield from ((member, name, f"{value.__name__}.{member}") for member in value.__all__)
        else:
            yield name, value.__module__.split(".")[1].replace("core", "solvers"), f"{value.__module__}.{name}"
    yield from ((name, "io", f"mrfjax.io.models.{name}") for name in ("save_model", "load_model"))


def on_files(files: Files, config: Any) -> Files:
    for page, source in _FROM_THE_ROOT.items():
        text = (ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    files.append(File.generated(config, "CITATION.cff", abs_src_path=str(ROOT / "CITATION.cff")))
    entries = defaultdict(list)
    # Functions come before the classes that they take and return.
    for _, page, path in sorted(_public(), key=lambda entry: (entry[0][0].isupper(), entry[0])):
        entries[page].append(f"::: {path}")
    for page, lines in entries.items():
        text = "\n\n".join([f"# {_TITLES.get(page, page.capitalize())}", *lines])
        files.append(File.generated(config, f"reference/{page}.md", content=text))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if page.file.src_uri == "api.md":
        for name, _page, path in _public():
            markdown = markdown.replace(f" `{name}`", f" [`{name}`][{path}]")
    return markdown


def on_page_content(content: str, **_: Any) -> str:
    """Turn TeX into MathML, which browsers draw with no script."""

    def mathml(match: re.Match[str]) -> str:
        return convert(html.unescape(match[2]), display="block" if match[1] == "div" else "inline")

    return re.sub(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', mathml, content, flags=re.DOTALL)
