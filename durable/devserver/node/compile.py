"""The Python half of compile.mjs. It runs inside Pyodide."""

import base64
import io
import sys
import zipfile
from importlib.util import cache_from_source
from pathlib import Path
from py_compile import PycInvalidationMode, PyCompileError, compile


def _bytecode(name: str, source: bytes, mode: PycInvalidationMode) -> bytes:
    Path("/tmp/module.py").write_bytes(source)
    compile("/tmp/module.py", "/tmp/module.pyc", name, doraise=True, invalidation_mode=mode)
    return Path("/tmp/module.pyc").read_bytes()


def compile_library() -> bytes:
    """The library's archive, with bytecode beside each module. Tracebacks still need the sources."""
    (path,) = (each for each in sys.path if each.endswith(".zip"))
    archive = io.BytesIO(Path(path).read_bytes())
    with zipfile.ZipFile(archive, "a", zipfile.ZIP_DEFLATED) as library:
        for name in [each for each in library.namelist() if each.endswith(".py")]:
            library.writestr(
                f"{name}c", _bytecode(f"{path}/{name}", library.read(name), PycInvalidationMode.UNCHECKED_HASH)
            )
    return archive.getvalue()


def compile_module(name: str, source: str) -> tuple[str, str] | None:
    """The name and contents of its cached file, or None if it is no valid Python. Contents are base64."""
    try:
        compiled = _bytecode(name, base64.b64decode(source), PycInvalidationMode.CHECKED_HASH)
    except PyCompileError:
        return None
    return cache_from_source(name), base64.b64encode(compiled).decode()
