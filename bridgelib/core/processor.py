"""What Linux says of the CPU. Asking needs no torch."""

import re
import sys
from functools import cache
from pathlib import Path


@cache
def processor(field: str) -> str:
    """A field of /proc/cpuinfo. Empty if there is none."""
    text = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    return next(iter(re.findall(rf"^{field}\s*: (.*)", text, re.MULTILINE)), "")
