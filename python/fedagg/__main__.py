"""The `fedagg` command that pip installs. It replaces this process with the native program."""

import os
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    os.execv(Path(__file__).parent / "bin" / "fedagg", ["fedagg", *sys.argv[1:]])


if __name__ == "__main__":
    main()
