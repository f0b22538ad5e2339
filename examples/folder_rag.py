"""A `rag` strategy: answer from the best passages in a folder of text files.

python examples/folder_rag.py docs "What happens when a tool times out?"

It uses the model in SUREFOOT_MODEL, or the first provider whose key is set.
"""

import asyncio
import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from surefoot import Agent
from surefoot.strategies import StrategyLikedObject


class FolderRag(StrategyLikedObject):
    def __init__(self, folder, passages=3):
        self.folder, self.passages = Path(folder), passages

    @classmethod
    def get_category(cls):
        return "rag"

    async def run(self):
        question = self.ctx.messages[-1]["content"]
        # Recorded, so that a resume or a replay sees the same passages even if the files have changed.
        found = await self.record("passages", lambda: asyncio.to_thread(self.search, question))
        if not found:
            self.finish("The files say nothing about that.")
            return
        sources = "\n\n".join(f"[{name}]\n{text}" for name, text in found)
        self.ctx.messages.insert(1, {"role": "system", "content": f"Passages:\n\n{sources}"})
        self.finish((await self.ask(tools=[])).text)

    def search(self, question):
        """Rank paragraphs by BM25, with SQLite's full-text search."""
        words = " OR ".join(f'"{word}"' for word in re.findall(r"\w{3,}", question)) or '""'
        with closing(sqlite3.connect(":memory:")) as index:
            index.execute("CREATE VIRTUAL TABLE passages USING fts5(name UNINDEXED, text, tokenize=porter)")
            for path in sorted(p for p in self.folder.rglob("*") if p.suffix in (".txt", ".md") and p.is_file()):
                paragraphs = re.split(r"\n\s*\n", path.read_text(encoding="utf-8-sig", errors="replace"))
                index.executemany("INSERT INTO passages VALUES (?, ?)", [(path.name, p.strip()) for p in paragraphs])
            query = "SELECT name, text FROM passages WHERE passages MATCH ? ORDER BY rank LIMIT ?"
            return index.execute(query, (words, self.passages)).fetchall()


def librarian(folder, llm=None):
    return Agent("librarian", "Answer from the passages, and name the file.", llm=llm, strategy=FolderRag(folder))


if __name__ == "__main__":
    if len(sys.argv) != 3 or not Path(sys.argv[1]).is_dir():
        sys.exit(__doc__)
    print(librarian(sys.argv[1]).run_sync(sys.argv[2]).content)
