"""Fuzzes the decoders and parsers with atheris. An input's first byte chooses one, and arguments go to libFuzzer."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["durable", "simulation"]):
    from simulation.decoders import DECODERS
    from simulation.parsers import PARSERS

EXAMPLES = DECODERS | PARSERS
CHECKS = list(EXAMPLES)


def check(data):
    if data:
        CHECKS[data[0] % len(CHECKS)](data[1:])


def main():
    # libFuzzer ends the process without any cleanup, so the folder is the caller's to remove.
    corpus = Path(tempfile.mkdtemp())
    for number, examples in enumerate(EXAMPLES.values()):
        for at, example in enumerate(examples):
            (corpus / f"{number}-{at}").write_bytes(bytes([number]) + example)
    is_replay = any(not argument.startswith("-") for argument in sys.argv[1:])
    defaults = [] if is_replay else ["-max_total_time=60", "-max_len=2048", "-timeout=5", str(corpus)]
    atheris.Setup([sys.argv[0], *defaults, *sys.argv[1:]], check)
    atheris.Fuzz()


main()
