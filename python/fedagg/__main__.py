"""The command `fedagg`, as pip installs it: the process becomes the program itself."""

import os
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    os.execv(Path(__file__).parent / "bin" / "fedagg", ["fedagg", *sys.argv[1:]])


if __name__ == "__main__":
    main()
