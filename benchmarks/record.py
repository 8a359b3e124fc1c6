"""A benchmark's figures, stored as JSON with the command, the commit and the machine that gave them.

Records go to benchmarks/figures, or to the folder that the variable DHREC_FIGURES names.
"""

import json
import math
import os
import platform
import re
import shlex
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import psutil

HERE = Path(__file__).parent
FIGURES = HERE / "figures"


def _git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=HERE.parent, capture_output=True, text=True).stdout.strip()


def _machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    facts = dict(re.findall(r"(?m)^(.+?)\t+: (.*)$", cpuinfo.read_text())) if cpuinfo.exists() else {}
    return {
        "processor": facts.get("model name", platform.processor()),
        # A virtual machine may give several generations of a processor one name.
        "processor_family": facts.get("cpu family"),
        "cores": psutil.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "load_at_start": round(psutil.getloadavg()[0], 1),
    }


def _command() -> str:
    """The command line with only the last part of each path, since the rest differs between machines."""
    return shlex.join(Path(word).name if Path(word).exists() else word for word in sys.argv)


def _stored(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value
    if not isinstance(value, float):
        return value
    return float(f"{value:.6g}") if math.isfinite(value) else None


def cell(value: Any, spec: str = "") -> str:
    """A value as text: by a format such as `.1%`, or else with four places up to 1 and fewer above."""
    if value is None or isinstance(value, str):
        return value or ""
    if not spec and isinstance(value, float):
        spec = ".4f" if abs(value) <= 1 else ".2f" if abs(value) < 10 else ".1f" if abs(value) < 100 else ",.0f"
    return format(value, spec or ",")


class Record:
    """A table that is printed row by row, and stored if its `with` block ends without an error.

    `heading` names the column of the rows' labels. `formats` maps a column to a format such as `.1%`.
    """

    def __init__(self, name: str, heading: str = "", formats: dict[str, str] | None = None) -> None:
        self.name, self.formats = name, formats or {}
        self.rows: dict[str, dict[str, Any]] = {}
        self.facts = {
            "command": _command(),
            "commit": _git("rev-parse", "HEAD") or None,
            "source_modified": bool(_git("status", "--porcelain", "src")),
            "date": datetime.now(UTC).date().isoformat(),
            "machine": _machine(),
            "heading": heading,
        }

    def add(self, label: str, figures: dict[str, Any]) -> None:
        """Add a row, or more figures to an earlier one."""
        stored = {column: _stored(value) for column, value in figures.items()}
        self.rows.setdefault(label, {}).update(stored)
        shown = (f"{column} {cell(value, self.formats.get(column, ''))}" for column, value in stored.items())
        print(f"{label}: {', '.join(shown)}", flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        if error is None:
            folder = Path(os.environ.get("DHREC_FIGURES", FIGURES))
            folder.mkdir(parents=True, exist_ok=True)
            text = json.dumps(self.facts | {"formats": self.formats, "rows": self.rows}, indent=1, ensure_ascii=False)
            (folder / f"{self.name}.json").write_text(text + "\n", encoding="utf-8")
