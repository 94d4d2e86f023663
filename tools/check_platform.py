"""Refuse, before any download, a Python or a platform for which constraints.txt has no wheels.

This must run on old Pythons too.
"""

import platform
import sys

PYTHONS = ((3, 11), (3, 14))
PLATFORMS = "Linux with glibc 2.28 or later (x86-64 or ARM), and macOS 14 or later on Apple silicon"


def _numbers(version):
    return tuple(int(part) for part in version.split(".")[:2] if part.isdigit())


def problem(python, system, machine, glibc, macos):
    """What is wrong and what to do about it; None if all is well."""
    if not PYTHONS[0] <= python <= PYTHONS[1]:
        return (
            f"This is Python {python[0]}.{python[1]}, and the pinned packages have wheels for 3.11 "
            "to 3.14. Install one of those and name it: make run PYTHON=python3.12"
        )
    linux = system == "Linux" and machine in ("x86_64", "aarch64") and _numbers(glibc) >= (2, 28)
    if linux or (system == "Darwin" and machine == "arm64" and _numbers(macos) >= (14,)):
        return None
    return (
        f"PyTorch's wheels and DVC's stages need {PLATFORMS}. This is {system} {glibc or macos} on "
        f"{machine}. Use WSL on Windows, and elsewhere a Linux container such as python:3.12."
    )


if __name__ == "__main__":
    system = platform.system(), platform.machine(), platform.libc_ver()[1], platform.mac_ver()[0]
    sys.exit(problem(sys.version_info[:2], *system))
