"""macOS: a profile that denies writes. It cannot mount, so a command works at the copy's own path."""

import shutil

from replay.sandbox.base import Confinement, Sandbox

# The last rule that matches wins.
_RULES = """\
(version 1)
(allow default)
(deny file-write*)
(allow file-write* (literal "/dev/null" "/dev/zero" "/dev/ptmx" "/dev/dtracehelper") (subpath "/dev/fd"))
(allow file-write* (regex #"^/dev/tty"))
(deny network-outbound (remote unix-socket (path-regex #"^/")))
(allow network-outbound (remote unix-socket (path-literal "/private/var/run/mDNSResponder")))
(deny appleevent-send lsopen job-creation)
"""
_WRITABLE = """\
(allow file-write* (subpath (param "{0}")))
(allow network-outbound (remote unix-socket (subpath (param "{0}"))))
"""
_HIDDEN = '(deny file-read* (subpath (param "{0}")))\n'


class SandboxExec(Sandbox):
    name = program = "sandbox-exec"
    remedy = "It comes with macOS in /usr/bin, and does not start inside another sandbox; run it from a terminal"

    def wrap(self, words: list[str], confinement: Confinement) -> list[str]:
        rules = [*((_WRITABLE, path) for path in confinement.writable), *((_HIDDEN, p) for p in confinement.hidden)]
        # As parameters, so that no path is read as a rule.
        profile = _RULES + "".join(rule.format(f"PATH{number}") for number, (rule, _) in enumerate(rules))
        paths = [word for number, (_, path) in enumerate(rules) for word in ("-D", f"PATH{number}={path}")]
        return [shutil.which(self.program) or self.program, *paths, "-p", profile, *words]
