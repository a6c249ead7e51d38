"""`python -m infer` is the `infer` command."""

import os
import signal
import sys

from ._library import packaged

if __name__ == "__main__":
    # Python ignores these, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(packaged("bin/infer"), ["infer", *sys.argv[1:]])
