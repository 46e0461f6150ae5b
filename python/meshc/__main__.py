"""The `meshc` command: this process becomes the native program."""

import os
import signal
import sys

from meshc import _native


def main() -> None:
    # Python ignores these two, and an ignored signal stays so after exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(_native.PACKAGE / "bin" / "meshc", ["meshc", *sys.argv[1:]])


if __name__ == "__main__":
    main()
