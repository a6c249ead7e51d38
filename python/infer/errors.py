"""The exceptions. Each carries the library's message: what is wrong, where, and what to do."""


class Error(Exception):
    """The base of them all."""


class ArgumentError(Error, ValueError):
    """An option or a prompt is not valid."""


class FileError(Error, OSError):
    """A file is missing or damaged, or could not be downloaded."""


class UnsupportedError(Error, ValueError):
    """A valid input asks for something that infer does not do."""


class OutOfMemoryError(Error, MemoryError):
    """A device or the host has too little memory."""


class DeviceError(Error, RuntimeError):
    """A GPU, its libraries or a collective failed."""


class NumericError(Error, ArithmeticError):
    """The model produced NaN or infinity."""


class ClosedError(Error, ValueError):
    """The LLM is closed, or belongs to the process that this one was forked from."""
