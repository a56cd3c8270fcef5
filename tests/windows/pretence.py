"""Make Linux look to our package as Windows does. Other packages still see Linux."""

import builtins
import errno
import fcntl
import os
import platform
import re
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from types import ModuleType

MODULES = "curses fcntl grp posix pty pwd readline resource syslog termios triton tty"
ATTRIBUTES = {
    "os": """chown fchmod fchown fdatasync fork fstatvfs getegid geteuid getgid getloadavg getpgid
        getuid getxattr killpg listxattr lockf mkfifo nice posix_fadvise posix_fallocate pread
        pwrite register_at_fork removexattr sched_getaffinity sched_setaffinity setsid setxattr
        statvfs sync sysconf uname wait WNOHANG O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK O_SYNC
        O_TMPFILE""",
    "signal": """SIGALRM SIGBUS SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGUSR1
        SIGUSR2 SIGWINCH alarm pause pthread_kill pthread_sigmask setitimer siginterrupt""",
    "mmap": "MADV_DONTNEED MAP_PRIVATE MAP_SHARED PROT_READ PROT_WRITE",
    "socket": "AF_UNIX",
}


def pretend():
    assert "caffe_compat" not in sys.modules
    builtins.__import__ = _hiding(builtins.__import__)
    platform.libc_ver = lambda: ("", "")
    os.fsync = _fsync
    sys.addaudithook(_audit)
    warnings.filterwarnings("error", category=EncodingWarning, module="caffe_compat")


def _hiding(real_import):
    lesser = {name: _without(real_import(name), x.split()) for name, x in ATTRIBUTES.items()}

    def hiding_import(name, globals=None, locals=None, fromlist=(), level=0):
        if not level and (globals or {}).get("__name__", "").startswith("caffe_compat"):
            if name.partition(".")[0] in MODULES.split():
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            if name in lesser:
                return lesser[name]
        return real_import(name, globals, locals, fromlist, level)

    return hiding_import


def _without(module, names):
    lesser = ModuleType(module.__name__)
    lesser.__getattr__ = lambda name: getattr(None if name in names else module, name)
    return lesser


def _fsync(descriptor):
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        _refuse(f"fsync of {descriptor}, which is not open for writing")


def _audit(event, args):
    if event == "ctypes.dlopen" and args[0] is None and _is_ours(sys._getframe(2)):
        _refuse("CDLL(None)")
    if event in ("open", "os.mkdir") and isinstance(args[0], str | Path):
        is_made = event == "os.mkdir" or args[2] & os.O_CREAT
        if is_made and re.search(r'[<>:"|?*]|[^.][. ]$', Path(args[0]).name):
            _refuse(f"the name {args[0]}")
        if event == "open" and Path(args[0]).is_dir() and _is_ours(sys._getframe(1)):
            _refuse(f"opening the folder {args[0]}")
    # tempfile unlinks its open files only where it can.
    if event in ("os.rename", "os.remove", "shutil.rmtree"):
        if sys._getframe(1).f_globals["__name__"] != "tempfile":
            for path in args[: 1 + (event == "os.rename")]:
                if _is_in_use(os.path.realpath(path)):
                    _refuse(f"{event} of {path}, which is open or mapped")
        if event == "os.rename" and Path(args[1]).is_dir():
            _refuse(f"replacing the folder {args[1]}")


def _is_ours(frame):
    return frame.f_globals["__name__"].startswith("caffe_compat")


def _is_in_use(path):
    used = Path("/proc/self/maps").read_text("utf-8")
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            used += f" {link.readlink()}\n"
    return f" {path}\n" in used or f" {path}/" in used


def _refuse(what):
    raise PermissionError(errno.EACCES, f"Windows refuses {what}")
