"""What compiled code is written with: kernels, their helpers, records and bundles.

Kernels allocate nothing; Python hands them every array. That lets Numba leave out reference
counting, which would otherwise cost more than the work of a small function. With
`NUMBA_DISABLE_JIT=1`, the same code runs as plain Python under a debugger.
"""

import hashlib
import inspect
import pkgutil
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, TypeVar, cast, get_args, get_origin, overload

import numba
import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typing.templates import AttributeTemplate
from numpy.typing import NDArray

from wayside.arrays import Floats, Ints

F = TypeVar("F", bound=Callable[..., Any])
R_co = TypeVar("R_co", covariant=True)

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Compile a function that Python calls, on first use, and keep the machine code on disk.

    Numba would keep stale code when a helper in another file changes, so the cache's folder is
    named after every source file that the kernel can reach.
    """
    file = Path(inspect.getfile(function))
    usual = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(Path(usual or file.parent / "__pycache__", _fingerprint(file)))
    try:
        return cast(F, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = usual


class _HelperLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Leaves optimising and machine code to the kernels that link it.

    Numba would do both for each helper, with all that it calls, which doubles the compile time.
    """

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # keeps a copy
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class _HelperCompiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), "helper")
        return super().define_pipelines()


def helper(function: F, merged: bool = False) -> F:
    """Let kernels call a function. Called from Python, it stays plain Python."""
    options = {"no_cpython_wrapper": True, "pipeline_class": _HelperCompiler, **_OPTIONS}
    return cast(F, extending.register_jitable(forceinline=merged, **options)(function))


def inline(function: F) -> F:
    """A `helper` that is always merged into its callers."""
    return helper(function, merged=True)


def compile_ahead(name: str) -> None:
    """Put the kernel `module:function` in the disk cache. It must take bundles and numbers only."""
    compiled = pkgutil.resolve_name(name)
    if not numba.config.DISABLE_JIT:
        hints = list(inspect.get_annotations(compiled.py_func).values())[:-1]
        compiled.compile(
            tuple(getattr(h, "_numba_type_", None) or numba.typeof(h()) for h in hints)
        )


@contextmanager
def compile_timer() -> Iterator[Callable[[], float]]:
    """Yield a function that says how long the block spent compiling or loading kernels."""
    timer = event.TimingListener()
    with event.install_listener("numba:compiler_lock", timer):
        yield lambda: timer.duration if timer.done else 0.0


@cache
def _fingerprint(file: Path) -> str:
    """A digest of `file` and of the modules of this package that it imports, however deep."""
    digest, files = hashlib.sha256(), [file]
    for each in files:
        source = each.read_text(encoding="utf-8")
        digest.update(source.encode())
        for module, names in re.findall(r"^from wayside\.([\w.]+) import (.+)", source, re.M):
            for name in (module, *(f"{module}.{each}" for each in names.split(", "))):
                imported = Path(__file__).parent / f"{name.replace('.', '/')}.py"
                if imported not in files and imported.exists():
                    files.append(imported)
    return digest.hexdigest()[:16]


class Table(Protocol[R_co]):
    """A NumPy structured array, as the type checker should see it: rows and named columns."""

    @overload
    def __getitem__(self, key: int, /) -> R_co: ...
    @overload
    def __getitem__(self, key: str, /) -> NDArray[Any]: ...
    @overload
    def __getitem__(self, key: slice | NDArray[Any], /) -> "Table[R_co]": ...
    def __setitem__(self, key: Any, value: Any, /) -> None: ...
    def __len__(self) -> int: ...
    def __array__(self) -> NDArray[Any]: ...
    def copy(self) -> "Table[R_co]": ...


class Record:
    """A row of a structured array, declared like a dataclass of `float`, `int` and `bool`."""

    dtype: ClassVar[np.dtype[Any]]

    def __init_subclass__(cls) -> None:
        fields = inspect.get_annotations(cls)
        if hidden := [name for name in fields if hasattr(np.record, name)]:
            raise TypeError(f"NumPy's own attributes would hide the fields {hidden}")
        cls.dtype = np.dtype((np.record, np.dtype(list(fields.items()), align=True)))

    @classmethod
    def table(cls, rows: int, /, **columns: Any) -> Table[Self]:
        """A table whose columns are zero unless given."""
        table = np.zeros(rows, cls.dtype)
        for name, values in columns.items():
            table[name] = values
        return cast(Table[Self], table)

    @classmethod
    def one(cls, **fields: Any) -> Self:
        return cls.table(1, **fields)[0]


class Bundle:
    """Named records and flat arrays that a kernel takes as one argument.

    Declare the members like a dataclass's. Compiled code gets a single pointer, to the address
    and length of each member, so a bundle costs no more to pass than a number does.
    """

    _numba_type_: ClassVar["_BundleType"]
    _dtypes: ClassVar[dict[str, np.dtype[Any]]]

    def __init_subclass__(cls) -> None:
        members = []
        cls._dtypes = {}
        for name, hint in inspect.get_annotations(cls).items():
            if hint in (Floats, Ints):
                dtype = np.dtype(float if hint == Floats else int)
            else:
                dtype = (get_args(hint)[0] if get_origin(hint) else hint).dtype
            row = numba.from_dtype(dtype)
            members.append((name, row[::1] if get_origin(hint) else row))
            cls._dtypes[name] = dtype
        cls._numba_type_ = _BundleType(cls.__name__, tuple(members))

    def __init__(self, **members: Any) -> None:
        self._header = np.zeros((len(self._dtypes), 2), np.intp)
        self._address = self._header.ctypes.data
        for name in self._dtypes:
            setattr(self, name, members[name])

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._dtypes:
            array = np.asarray(value)
            if array.dtype != self._dtypes[name] or array.ndim > 1 or not array.flags.c_contiguous:
                raise TypeError(f"{name} must be flat and contiguous, of {self._dtypes[name]}")
            self._header[list(self._dtypes).index(name)] = array.ctypes.data, array.size
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._dtypes}

    def __setstate__(self, members: dict[str, Any]) -> None:
        Bundle.__init__(self, **members)


class _BundleType(numba.types.Type):  # type: ignore[misc]
    def __init__(self, name: str, members: tuple[tuple[str, Any], ...]) -> None:
        self.members = members
        super().__init__(name)

    @property
    def key(self) -> Any:
        return self.name, self.members


@extending.register_model(_BundleType)
class _BundleModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, bundle_type: _BundleType) -> None:
        super().__init__(manager, bundle_type, ir.IntType(64).as_pointer())


@extending.infer_getattr
class _BundleMembers(AttributeTemplate):  # type: ignore[misc]
    key = _BundleType

    def generic_resolve(self, bundle_type: _BundleType, name: str) -> Any:
        return dict(bundle_type.members).get(name)


def _unbox_bundle(bundle_type: _BundleType, bundle: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(bundle, "_address")
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return extending.NativeValue(c.builder.bitcast(pointer, c.context.get_value_type(bundle_type)))


def _load_member(context: Any, builder: Any, bundle_type: Any, header: Any, name: str) -> Any:
    members = dict(bundle_type.members)
    member, index = members[name], list(members).index(name)
    address, length = (
        builder.load(builder.gep(header, [ir.IntType(64)(2 * index + word)])) for word in (0, 1)
    )
    if not isinstance(member, numba.types.Array):
        return builder.inttoptr(address, context.get_value_type(member))
    array = context.make_array(member)(context, builder)
    row_bytes = ir.IntType(64)(context.get_abi_sizeof(context.get_data_type(member.dtype)))
    data = builder.inttoptr(address, array.data.type)
    context.populate_array(
        array, data=data, shape=[length], strides=[row_bytes], itemsize=row_bytes, meminfo=None
    )
    return array._getvalue()


extending.unbox(_BundleType)(_unbox_bundle)
extending.lower_getattr_generic(_BundleType)(_load_member)
