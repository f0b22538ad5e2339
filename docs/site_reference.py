"""A MkDocs hook that builds the API reference from the source.

api.md is a plain list of the public names, with a section for each module. On the site, each of those modules also gets
a page of signatures and docstrings, and each name in the list links to its place there.
"""

import re
from functools import partial
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

THE_LIST = Path(__file__).with_name("api.md")
SECTION = re.compile(r"^## `(?P<module>surefoot[\w.]*)`\n.*?(?=^## |\Z)", re.DOTALL | re.MULTILINE)
FIRST_CELL = re.compile(r"^\| `.*?` \|", re.MULTILINE)
NAME = re.compile(r"`(?:await |@)?(?P<name>\w+)(?:[(\[][^`]*)?`")


def names_by_module() -> dict[str, list[str]]:
    """The public names, in the order in which api.md lists them."""
    names = {}
    for section in SECTION.finditer(THE_LIST.read_text(encoding="utf-8")):
        cells = " ".join(FIRST_CELL.findall(section[0]))
        names[section["module"]] = NAME.findall(cells)
    return names


def on_config(config: MkDocsConfig) -> None:
    pages = [{module: f"api/{module}.md"} for module in names_by_module()]
    config.nav.append({"Modules": pages})


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for module, names in names_by_module().items():
        lines = [f"# {module}", *(f"::: {module}.{name}" for name in names)]
        files.append(File.generated(config, f"api/{module}.md", content="\n\n".join(lines)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.src_uri != THE_LIST.name:
        return markdown
    return SECTION.sub(_link_section, markdown)


def _link_section(section: re.Match[str]) -> str:
    return FIRST_CELL.sub(partial(_link_cell, section["module"]), section[0])


def _link_cell(module: str, cell: re.Match[str]) -> str:
    return NAME.sub(rf"[\g<0>](api/{module}.md#{module}.\g<name>)", cell[0])
