"""The `czsl` command. Each subcommand is a module with `run(argv)`, imported only when called."""

import atexit
import gc
import importlib
import io
import logging
import os
import sys

from tqdm import tqdm

from czsl_core.data.wording import printable_lines
from czsl_core.errors import UserError

COMMANDS = {
    "predict": "predict the attribute and the object in each photo",
    "search": "search a folder of photos by text, or by similarity to a photo",
    "review": "list the labels of a dataset that are most likely wrong",
    "inspect": "show a dataset's pairs, splits and problems",
    "train": "train a model on labelled photos",
    "adapt": "estimate from unlabelled photos how common each pair is",
    "evaluate": "measure a model's top-1 accuracy and the standard CZSL metrics",
    "benchmark": "compare methods over several seeds",
    "sample": "generate a small dataset to try training on",
    "app": "start the web app",
    "cache": "list or clear the caches",
    "export": "export a model as one ONNX file",
    "push": "upload a model to the Hugging Face Hub",
    "deploy": "create or update a Hugging Face Space",
}


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(printable_lines(self.format(record)), file=sys.stderr)


def _usage() -> str:
    rows = "\n".join(f"  {name:<10} {summary}" for name, summary in COMMANDS.items())
    return f"usage: czsl COMMAND [options]\n\n{rows}\n\n'czsl COMMAND --help' lists the options."


def _collect_garbage_rarely() -> None:
    """Searching torch's many objects for garbage, at the start and the end, takes a second."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def main(argv: list[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    command, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help"):
        print(_usage())
        return 0
    if argv is None:  # The process is ours alone.
        _collect_garbage_rarely()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log, handler = logging.getLogger("czsl_core"), _AboveProgressBars()
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    log.addHandler(handler)
    try:
        if command not in COMMANDS:
            raise UserError(f"There is no command '{command}': use one of {', '.join(COMMANDS)}.")
        return int(importlib.import_module(f"czsl_core.cli.{command}").run(rest) or 0)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (UserError, OSError) as error:
        message = f"czsl: {error} {getattr(error, 'hint', '')}".rstrip()
        print(printable_lines(message), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        remedy = " Add --resume to continue." if command == "train" else ""
        print(f"czsl: stopped.{remedy}", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
