#!/usr/bin/env -S sh -c 'PATH="$(dirname "$0")/../.venv/bin:$PATH" exec python3 "$0" "$@"'
"""Runs `sdpose infer`. When executed directly, it uses the checkout's .venv if that exists."""

import sys

from sdpose.cli import main

if __name__ == "__main__":
    sys.exit(main(["infer", *sys.argv[1:]]))
