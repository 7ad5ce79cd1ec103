"""Which build of a package to add, where one opens windows and another does not."""

from ctypes.util import find_library

from doctor.knowledge.frameworks import description_of
from doctor.system import this_system


def for_this_machine(package: str) -> str:
    """A server without OpenGL gets the build that opens no windows, such as opencv-python-headless."""
    description = description_of(package)
    headless = description.without_system_libraries.get(package) if description else None
    return headless if headless and this_system.OS.is_unix and not find_library("GL") else package
