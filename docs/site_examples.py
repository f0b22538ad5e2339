"""A MkDocs hook. The pages link to files in examples/, which is outside the site, so each of those gets a page."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for path in sorted(EXAMPLES.glob("*.py")):
        page = f"# examples/{path.name}\n\n````python\n{path.read_text(encoding='utf-8')}````\n"
        files.append(
            File.generated(config, f"examples/{path.stem}.md", content=page, inclusion=InclusionLevel.NOT_IN_NAV)
        )
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"\]\(\.\./examples/(\w+)\.py\)", r"](examples/\1.md)", markdown)
