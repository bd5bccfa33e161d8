"""`python -m oncoflow` is the `oncoflow` command."""

from oncoflow.cli import main

main()
