"""Unpack conda-forge packages, without their dependencies: conda_unpack.py FOLDER NAME=VERSION..."""

import asyncio
import os
import sys

from rattler import Gateway, install


async def unpack(folder: str, specs: list[str]) -> None:
    found = await Gateway().query(["conda-forge"], ["linux-64", "noarch"], specs, recursive=False)
    newest = {record.name.normalized: record for record in sorted(record for platform in found for record in platform)}
    if len(newest) < len(specs):
        sys.exit(f"of {specs}, only {list(newest)} were found")
    await install(list(newest.values()), folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(unpack(sys.argv[1], sys.argv[2:]))
    os._exit(0)  # rattler's worker threads can crash the interpreter's shutdown
