"""Triton's interpreter, without the work that it repeats or throws away."""

import os
from dataclasses import replace
from functools import cache


def interpret_kernels():
    os.environ["TRITON_INTERPRET"] = "1"  # which Triton reads as it is imported
    from triton.runtime import interpreter

    patch_language, builder = interpreter._patch_lang, interpreter.interpreter_builder

    @cache
    def patch_for_good(function):
        """Triton would search its whole language again at each call within a kernel."""
        patch_language(function)
        return interpreter._LangPatchScope()  # with nothing to undo

    interpreter._patch_lang = patch_for_good
    # Outside its debug mode, it tests each integer sum for overflow and ignores the answer.
    builder.options = replace(builder.options, sanitize_overflow=builder.options.debug)
