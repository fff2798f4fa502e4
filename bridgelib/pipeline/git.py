"""Ask Git about the project."""

import shutil
import subprocess
from pathlib import Path


def git(*arguments: str | Path) -> str:
    """Empty if there is no Git, no repository or no commit."""
    if not shutil.which("git"):
        return ""
    result = subprocess.run(["git", *arguments], capture_output=True, text=True, check=False)
    return result.stdout.strip() if result.returncode == 0 else ""
