"""The `sparsenb` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

from sparsenb.cli.program import main, run_and_exit

__all__ = ["main", "run_and_exit"]
