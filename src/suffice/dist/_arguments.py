"""Turn what the caller passed into float arrays of one type and shape."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

type Values = ArrayLike | Sequence[Any]


def as_floats(**arguments: Values) -> list[Array]:
    """The arguments, broadcast together, at the float type that the first one decides.

    A float array decides for itself, and a Python float means the default float. An integer takes
    the widest float among the other arrays. Python numbers and lists adapt to the result.
    """
    values, declared = _read(arguments)
    first = next(iter(values))
    deciding = declared.keys() & {first} if _is_float(values[first]) else declared
    dtype = _widest({name: declared[name] for name in deciding})
    for name, other in declared.items():
        if other.itemsize > dtype.itemsize:
            raise TypeError(
                f"{name} is {other}, but {first} is {dtype} and sets the precision of the result. "
                f"Convert one of them, as in {first}.astype('{other}')."
            )
    return _broadcast(values, dtype)


def as_widest_floats(**arguments: Values) -> list[Array]:
    """The arguments, broadcast together, at the widest float type among the arrays."""
    values, declared = _read(arguments)
    return _broadcast(values, _widest(declared))


def as_widest_unbroadcast(**arguments: Values) -> list[Array]:
    values, declared = _read(arguments)
    return [jnp.asarray(value, _widest(declared)) for value in values.values()]


def _read(arguments: dict[str, Values]) -> tuple[dict[str, Any], dict[str, np.dtype[Any]]]:
    """Each as an array, and the float type of those that have one of their own."""
    values = {name: _numbers(name, value) for name, value in arguments.items()}
    typed = [name for name in values if _is_float(values[name]) and not _adapts(arguments[name])]
    return values, {name: _float_type(name, values[name]) for name in typed}


def _widest(declared: dict[str, np.dtype[Any]]) -> np.dtype[Any]:
    default = np.dtype(jax.dtypes.canonicalize_dtype(float))
    return max(declared.values(), key=lambda dtype: dtype.itemsize, default=default)


def jitted(function: Callable[..., Array]) -> Callable[..., Array]:
    """Compiled for each setting of its flags."""
    flags = {"log", "lower_tail", "log_p"}.intersection(signature(function).parameters)
    return jax.jit(function, static_argnames=sorted(flags))


def as_flag(name: str, value: object) -> bool:
    """An option that selects a formula, and so has to be known when JAX traces."""
    if isinstance(value, bool | np.bool_) or (isinstance(value, int) and value in (0, 1)):
        return bool(value)
    raise TypeError(
        f"{name} must be True or False, not {type(value).__name__}. Under jax.jit, bind it "
        f"with functools.partial, or list it in static_argnames."
    )


def tail_flags(lower_tail: object, log_p: object) -> dict[str, bool]:
    return {"lower_tail": as_flag("lower_tail", lower_tail), "log_p": as_flag("log_p", log_p)}


def _numbers(name: str, value: Values) -> Any:
    array: Any
    if isinstance(value, Array):
        array = value
    elif any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        array = jnp.asarray(value)
    else:
        # NumPy keeps a 64-bit integer whole, where JAX without x64 would wrap it.
        array = np.asarray(value)
    huge_integer = type(value) is int
    if not (huge_integer or _is_float(array) or array.dtype.kind in "biu"):
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}. Convert it to floats.")
    return array


def _is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def _adapts(value: Values) -> bool:
    """Whether it is made of Python numbers, which JAX calls weakly typed."""
    if isinstance(value, list | tuple):
        return all(map(_adapts, value))
    return type(value) in (bool, int, float) or getattr(value, "weak_type", False)


def _float_type(name: str, array: Any) -> np.dtype[Any]:
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(array.dtype))
    if dtype not in (np.float32, np.float64):
        raise TypeError(
            f"{name} is {dtype}, but only float32 and float64 are supported. "
            f"Convert it with {name}.astype('float32')."
        )
    return dtype


def _broadcast(values: dict[str, Any], dtype: np.dtype[Any]) -> list[Array]:
    try:
        shape = jnp.broadcast_shapes(*(value.shape for value in values.values()))
    except ValueError:
        shapes = ", ".join(f"{name} has shape {value.shape}" for name, value in values.items())
        raise ValueError(
            f"The arguments do not broadcast: {shapes}. For every pairing, add an axis, "
            f"as in {next(iter(values))}[:, None]."
        ) from None
    return [jnp.broadcast_to(jnp.asarray(value, dtype), shape) for value in values.values()]
