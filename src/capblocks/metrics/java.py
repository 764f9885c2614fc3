"""Running pycocoevalcap's jars so that they can't hang, depend on the locale or fail in silence."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from capblocks.errors import InputError, import_extra

_FIXED_LOCALE = ("-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")
_CHARACTERS_SHOWN = 2000


class JavaError(InputError):
    """Java is missing, or a metric's jar failed or ran out of time."""


def find_jar(metric: str, name: str) -> Path:
    """The jar that pycocoevalcap ships for a metric."""
    wrapper = import_extra(f"pycocoevalcap.{metric}.{metric}", extra="java")
    return Path(str(wrapper.__file__)).with_name(name)


def run_jar(
    jar: Path, arguments: Sequence[str], *, memory: str, timeout: float, stdin: str = ""
) -> str:
    """Run a jar to its end, with a heap of at most `memory`, and return what it printed."""
    java = shutil.which("java")
    if java is None:
        raise JavaError(
            "METEOR and SPICE need Java, and there is no `java` on the PATH; install a Java "
            "runtime, or leave these two out, as the other metrics don't need it"
        )
    try:
        finished = subprocess.run(
            [java, f"-Xmx{memory}", *_FIXED_LOCALE, "-jar", str(jar), *arguments],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise JavaError(f"{jar.name} was stopped after its timeout of {timeout:g} s") from None
    except OSError as error:
        raise JavaError(f"can't start {java}: {error.strerror}") from error
    if finished.returncode:
        message = (finished.stderr or finished.stdout).strip()[-_CHARACTERS_SHOWN:]
        raise JavaError(f"{jar.name} failed with exit status {finished.returncode}:\n{message}")
    return finished.stdout
