"""Finding the stale copies of rows in a SQLite file, so that an erasure can overwrite them.

With `secure_delete`, SQLite overwrites a row that is deleted and a page that is freed. It does not overwrite the copy
that a row leaves in a page's unused space when it moves to another page. `VACUUM` would, but it locks writers out while
it rewrites the whole file. Unused space means nothing to SQLite, so it can be filled with zeros a few pages at a time.
https://sqlite.org/fileformat2.html describes the pages.
"""

import os
import sqlite3
import struct
from collections.abc import Iterator

# The size of a b-tree page's header, by the first byte of the page.
_HEADER_SIZES = {2: 12, 5: 12, 10: 8, 13: 8}
# Every other page starts with a page number. Below this one, its first byte cannot be taken for one of those.
_MOST_PAGES = 2 << 24
_ZEROS = memoryview(bytes(65536))
_read_header = struct.Struct(">xHHH").unpack_from
_read_free_block = struct.Struct(">HH").unpack_from


def can_scrub(db: sqlite3.Connection) -> bool:
    """Whether b-tree pages can be told from the others by their first byte. If not, only `VACUUM` will do."""
    ((pages,),) = db.execute("PRAGMA page_count").fetchall()
    ((has_pointer_maps,),) = db.execute("PRAGMA auto_vacuum").fetchall()
    return pages < _MOST_PAGES and not has_pointer_maps


def stale_ranges(file: int, start: int, length: int, page_size: int) -> list[tuple[int, int]]:
    """The offset and size of each piece of unused space that is not all zeros, in some whole pages of the file."""
    data = os.pread(file, length, start)
    found = []
    for page in range(0, len(data) - page_size + 1, page_size):
        for begin, end in _unused_space(data, page, page_size):
            if not data.startswith(_ZEROS[: end - begin], page + begin):
                found.append((start + page + begin, end - begin))
    return found


def overwrite(file: int, ranges: list[tuple[int, int]]) -> None:
    for offset, size in ranges:
        os.pwrite(file, _ZEROS[:size], offset)


def _unused_space(data: bytes, page: int, page_size: int) -> Iterator[tuple[int, int]]:
    """Where a b-tree page holds nothing: between its cell pointers and its cells, and inside its free blocks."""
    header_size = _HEADER_SIZES.get(data[page])
    if header_size is None:
        return
    free_block, cell_count, cells_start = _read_header(data, page)
    cells_start = cells_start or 65536
    pointers_end = header_size + 2 * cell_count
    if not pointers_end <= cells_start <= page_size:
        return
    yield pointers_end, cells_start
    lowest = cells_start
    while lowest <= free_block <= page_size - 4:
        following, size = _read_free_block(data, page + free_block)
        lowest = free_block + size
        if size < 4 or lowest > page_size:
            return
        yield free_block + 4, lowest
        free_block = following
