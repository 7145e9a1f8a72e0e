"""Compiling the kernels once for each kind of processor, and loading them.

Numba's own cache would have every job start Numba, which takes as long as exporting 200 photos.
So the object code is cached, and later jobs need only LLVM's loader.
"""

import ctypes
import hashlib
import os
import pickle
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding as llvm

from tensormill.core.atomic import partial_path
from tensormill.core.digests import file_digest, value_digest
from tensormill.core.home import tools_home
from tensormill.core.locks import locked
from tensormill.core.unpickle import AllowListUnpickler
from tensormill.native import Kernel

Objects = dict[str, tuple[str, int, bytes]]  # kernel -> its symbol, argument count and object code
_DIGEST_BYTES = 32


def load() -> dict[str, Kernel]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    objects = _cached_objects()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _this_machine())
    for _, _, code in objects.values():
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    loaded: dict[str, Any] = {}
    for name, (symbol, arguments, _) in objects.items():
        parameters = [ctypes.c_int64] * arguments
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *parameters)
        address = engine.get_function_address(symbol)
        if not address:
            raise RuntimeError(f"LLVM did not load the kernel {name}")
        loaded[name] = prototype(address)
        loaded[name].engine = engine  # which owns the code
    return loaded


def _processor() -> dict[str, str]:
    features = ""
    with suppress(RuntimeError):  # LLVM cannot list them on every system
        features = llvm.get_host_cpu_features().flatten()
    return {"cpu": llvm.get_host_cpu_name(), "features": features}


def _this_machine() -> Any:
    return llvm.Target.from_default_triple().create_target_machine(**_processor(), opt=3, jit=True)


def _cached_objects() -> Objects:
    sources = sorted(map(file_digest, Path(__file__).parent.glob("*.py")))
    key = value_digest([sources, llvmlite.__version__, llvm.get_default_triple(), _processor()])
    path = tools_home() / "kernels" / key[:32]
    objects = _read(path)
    if objects is None:
        # Shards start together, and one compiling is enough. Where nothing can be written, all do.
        with suppress(OSError), locked(path.with_suffix(".lock")):
            objects = _read(path)
            if objects is None:
                objects = _compile()
                _write(path, objects)
    return objects or _compile()


def _read(path: Path) -> Objects | None:
    with suppress(OSError):
        data = path.read_bytes()
        digest, body = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
        if hashlib.sha256(body).digest() == digest:
            return dict(AllowListUnpickler(BytesIO(body), str(path), {}).load())
    return None


def _write(path: Path, objects: Objects) -> None:
    body = pickle.dumps(objects)
    partial_path(path).write_bytes(hashlib.sha256(body).digest() + body)
    os.replace(partial_path(path), path)


def _compile() -> Objects:
    from tensormill.native.kernels import compile_all

    objects = {}
    for name, (compiled, arguments) in compile_all().items():
        module = llvm.parse_assembly(compiled.inspect_llvm())
        called = {function.name for function in module.functions if function.is_declaration}
        runtime = {symbol for symbol in called if not symbol.startswith("llvm.")}
        if runtime:
            raise RuntimeError(f"the kernel {name} needs Numba's runtime: {runtime}")
        objects[name] = (compiled.native_name, arguments, _this_machine().emit_object(module))
    return objects
