"""Where in the source an equation comes from."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import equinox
import jax
import optax

JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
OWN_FOLDER = str(Path(__file__).parents[2]) + os.sep
_LIBRARIES = tuple(os.path.dirname(module.__file__ or "") + os.sep for module in (equinox, optax))


@dataclass(frozen=True, eq=False)
class Origin:
    """The call stack at an equation.

    Attributes:
        traceback: JAX's record of the stack, if it kept one.
        jax_function: The jitted function of JAX's, such as "_one_hot", that the equation is part
            of. The stack is then that of the call, since JAX traces such a function only once.
    """

    traceback: Any = None
    jax_function: str = ""

    @property
    def is_users(self) -> bool:
        """Whether the code that called JAX lies outside mcjax."""
        codes = [] if self.traceback is None else self.traceback.raw_frames()[0]
        files = (code.co_filename for code in codes)
        caller = next((file for file in files if not file.startswith(JAX_FOLDER)), OWN_FOLDER)
        return not caller.startswith(OWN_FOLDER)

    @property
    def line(self) -> str:
        """The innermost line outside mcjax and its libraries, as "file:number", or nothing."""
        for frame in [] if self.traceback is None else self.traceback.frames:
            if not frame.file_name.startswith(
                (JAX_FOLDER, OWN_FOLDER, *_LIBRARIES, contextlib.__file__)
            ):
                return f"{frame.file_name}:{frame.line_num}"
        return ""
