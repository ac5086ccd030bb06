#!/usr/bin/env -S sh -c 'PATH="$(dirname "$0")/../.venv/bin:$PATH" exec python3 "$0" "$@"'
"""The same as `sdpose download`. Run as a program, it uses the checkout's .venv if there is one."""

import sys

from sdpose.cli import main

if __name__ == "__main__":
    sys.exit(main(["download", *sys.argv[1:]]))
