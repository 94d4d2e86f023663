"""Run the command line as `python -m recency`."""

from recency.cli.main import main

if __name__ == "__main__":
    main(prog_name="recency")
