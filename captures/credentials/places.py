"""Places that hold a credential whatever it is called: a URL's user part, a cookie, a program's short flag.

They catch what the evidence cannot: a password that is short, is a common word, or runs into its neighbours.
"""

import re
from collections.abc import Iterator
from functools import cache

from captures.credentials.cues import CuedPattern, Lower, watch_for
from captures.credentials.names import word_set
from captures.credentials.values import Span, is_mixed, is_stand_in, looks_random

_Q = r"""\\{0,7}["']"""
# One word of a shell command.
_WORD = r"""(?:\\{0,7}"([^"\\\n]{1,200})|'([^'\n]{1,200})|([^\s"'\\-][^\s"'\\]{0,200}))"""
# Up to the command's end. A backslash carries it over to the next line.
_ARGUMENTS = r"\b(?:[^\n|;&]|&(?!&)|(?<=\\)\n(?: {0,8}\d{1,6}\|)?|(?<= )\n{4,8}+){0,200}?"
# Between two words of a command, which may be written as a list.
_NEXT = rf"(?: |{_Q}, ?{_Q})"
_STRING = r"""[^"'\\\n]{1,200}"""

# Each has the words, in lower case, of which a text must hold one to be searched, and no word is in two.
# The last group that matched is the credential.
_PLACES = {
    "mysql,mariadb": rf"(?:mysql|mariadb)[\w-]{{0,12}}{_ARGUMENTS}{_NEXT}-p{_WORD}",
    "sshpass,mongo,login,cqlsh,7z,rar ": r"(?:sshpass|cqlsh|\b7z[az]?|\b(?:un)?rar|mongo[a-z]{0,8}"
    r"|(?:docker|podman|registry|az|oc) login)"
    rf"{_ARGUMENTS}{_NEXT}-p{_NEXT}?{_WORD}",
    "redis-cli,valkey-cli": rf"(?:redis|valkey)-cli{_ARGUMENTS}{_NEXT}-a{_NEXT}{_WORD}",
    "sqlcmd,ipmitool,mosquitto,zip": rf"\b(?:sqlcmd|ipmitool|mosquitto_[ps]ub|zip|unzip){_ARGUMENTS} -P ?{_WORD}",
    # Whatever the program, this pair of flags is a login, unless a database's name, a port or a path follows.
    " -u ": rf" -u [A-Za-z][\w.@-]{{0,80}} -p (?![a-z_]{{1,20}}(?![^\s\"\\])|[\d:.]{{1,40}}(?!\w)|[/~]){_WORD}",
    "useradd,usermod": rf"user(?:add|mod){_ARGUMENTS} -p {_WORD}",
    "lftp": rf"lftp{_ARGUMENTS} -u [^\s,]{{1,80}},{_WORD}",
    "freerdp": rf"freerdp\d?{_ARGUMENTS} /p:{_WORD}",
    "snmp": rf"snmp[a-z]{{3,8}}{_ARGUMENTS} -[Ac] {_WORD}",
    "snmpw,snmpg,snmps,snmpb": rf"snmp[a-z]{{3,8}}{_ARGUMENTS} -X {_WORD}",
    "openssl": rf"openssl (?:enc|aes){_ARGUMENTS} -[kK] {_WORD}",
    "wandb login": r"wandb login (?:--\w{1,20} )?(\w{20,}+)",
    "infura.io,alchemy.com": r"(?:infura\.io|alchemy\.com)/v\d/([\w-]{20,}+)",
    "&quot;": r"(?i:password|secret|token|api_?key)&quot;: ?&quot;([^\s&]{4,400}+)",
    "login:,login ,log in,credentials,creds": r"(?i:log ?in|credentials|creds)(?::|:? (?:with|as|are|is)) "
    r"""[\w.@-]{1,60}(?::| ?/ ?)(?=[^\s/]{0,40}\d)(?=\S{0,40}[A-Za-z]{3})([^\s"'/\\]{6,200}+)(?!/)""",
    # Redis' users and its AUTH, Postfix's table of logins, a line of chap-secrets and one of curl's cookie jar.
    " on >": r"(?i:user) \S{1,80} (?:on|ON) >([^\s\"\\]{1,200})",
    "auth ": r"(?m)(?:> |^)AUTH (?:\w{1,40} )?(?=[A-Za-z]{0,40}\d)([^\s\"]{6,200})$",
    "]:25 ,]:465 ,]:587 ": r"\]:(?:25|465|587) {1,40}[^\s:]{1,100}:([^\s\"\\]{3,200})",
    " * ": r"(?m)(?:^|[|\"])[\w.@-]{1,80} \* ([^\s*]{6,200}) \*(?=$|\")",
    "true\t,false\t,true  ,false  ": r"(?:TRUE|FALSE)[\t ]{1,4}\d{1,12}[\t ]{1,4}[\w.-]{1,80}[\t ]{1,4}"
    r"(?=\S{0,40}\d)([^\s\"\\]{16,}+)",
    # PostgreSQL's older hash.
    "md5": r"\bmd5([\da-f]{32})\b",
    "key content": r"Key Content {0,40}: ([^\n\"]{1,200})",
    "%3a%2f%2f": r"(?i:%3A%2F%2F[\w.-]{1,80}%3A((?:(?!%40|%2F)[\w%.~-]){3,200}+)%40)",
    "mysqladmin": rf"mysqladmin{_ARGUMENTS} password {_WORD}",
    "mc alias": rf"mc alias set (?:\S{{1,200}} ){{3}}{_WORD}",
    "net use": rf"net (?:user \S{{1,80}}|use{_ARGUMENTS} /user:\S{{1,80}}) (?![/*]){_WORD}",
    "smbclient,rpcclient": rf"client{_ARGUMENTS} -U ?[^\s%]{{1,80}}%{_WORD}",
    "htpasswd": rf"htpasswd -[a-zA-Z]{{0,4}}b[a-zA-Z]{{0,4}} \S{{1,200}} \S{{1,80}} {_WORD}",
    "rabbitmqctl": rf"rabbitmqctl (?:add_user|change_password) \S{{1,80}} {_WORD}",
    "nmcli": rf"nmcli{_ARGUMENTS} password {_WORD}",
    "mysqli,new pdo,getconnection": rf"(?:mysqli(?:_connect)?\({_Q}{_STRING}{_Q}, ?"
    rf"|(?:PDO|getConnection)\([^,\n]{{1,200}}, ?)"
    rf"{_Q}{_STRING}{_Q}, ?{_Q}({_STRING})",
    "ldap": rf"ldap[a-z]{{3,8}}{_ARGUMENTS} -w {_WORD}",
    'curl,xh ,http ,https ,http",https"': rf"(?:curl|xh|https?(?!:))\b(?:[^|;&]|&(?!&)){{0,400}}?{_NEXT}"
    rf"(?:-[a-zA-Z]{{0,4}}u|-[aU]|--(?:proxy-)?user)(?:=|{_NEXT})?"
    rf"""(?:{_Q}[^\s:]{{0,80}}:({_STRING})|[^\s:]{{0,80}}:{_WORD})""",
    "sudo -s,-stdin,| su ,-with-token": rf"echo (?:-n )?{_WORD}(?:{_Q})? ?\| ?"
    r"(?:sudo -S|su |[^\n|]{0,120}--(?:password-stdin|with-token))",
    "chpasswd": r"""echo \S{1,80}?:([^\s"'\\]{1,200})\S{0,8} ?\| ?(?:sudo )?chpasswd""",
    " pass:": rf"-(?:pass|passin|passout|password) pass:{_WORD}",
    "identified ": rf"(?i:identified (?:with \w{{1,40}} )?by) {_Q}({_STRING})",
    "auth(,auth=,auth =,login(": rf"(?:[aA]uth ?= ?|Auth|_auth|\.login|\.auth)\({_Q}{_STRING}{_Q}, ?{_Q}({_STRING})",
    "-securestring": rf"(?i:ConvertTo-SecureString (?:-AsPlainText |-Force |-String ){{0,3}}){_WORD}",
    # A browser's driver types into a field.
    ".fill(,.type(,send_keys(,sendkeys(": r"(?i:(?:\.(?:fill|type)\([^\n,()]{0,60}password[^\n,()]{0,20}, ?"
    rf"|password[^\n,()]{{0,20}}\)\.(?:fill|type|send_?keys)\()){_Q}({_STRING})",
    "ssh-keygen": rf"ssh-keygen{_ARGUMENTS} -[NP] {_WORD}",
    "@tcp(,@unix(": r"""\w:(?<!://)([^\s:"']{1,100}?)@(?:tcp|unix)\(""",
    "oracle:,sqlplus,expdp,impdp": r"(?:oracle:\w{3,4}:|(?:sqlplus|expdp|impdp)(?: -\w)? )"
    r"""\w{1,60}/([^\s@"']{1,200})""",
    "pwd={,password={": r"(?i:;(?:pwd|password))=\{([^}\n]{0,100}[^\w}\n.\[\]'\"][^}\n]{0,100})\}",
    "%3d": r"(?i:password|passwd|secret|token|api_?key)%3[Dd]((?:(?!%26)[\w%.~-]){6,400}+)",
    ":543,:6432:,:*:": r"(?m)(?:^|[|\t\"])[\w.*-]{1,80}:(?:543\d|6432|\*):"
    r"(?:\*|[A-Za-z][\w-]{0,64}):[\w*-]{1,64}:([^\s\"]{1,200})",
    "appid=,code=": r"[?&](?:appid|code)=(?![A-Z]{1,20}_)(?=[\w%.-]{0,40}\d)([\w%./-]{20,}+)",
    "sig=,signature=": r"[?&;](?i:sig|[\w-]{0,12}signature)=([\w%+/=.-]{16,}+)",
    "hook": r"(?:hooks\.[\w.-]{1,60}/(?:services|workflows|triggers)|/(?:web)?hooks?(?:b2)?)/(?:[\w@-]{1,80}/){0,4}"
    r"(?=[\w-]{0,40}\d)([\w-]{20,}+)",
}
_PLACE_WORDS = watch_for(",".join(_PLACES).split(","))
# A password may hold a slash or an @, and the user may be a mail address. Digits before a slash are a port.
_USER_PART = re.compile(
    r"""://([^\s/:@"'\[]{0,200}+)(?:@[\w.-]{1,100}+(?=:[^\s/@"]{1,300}+@))?
    (?::(?!\d{1,5}(?:[/?#,…]|\\))([^\s"@…]{1,300}+(?:@[^\s"@/]{0,100}+(?=@))*+)(?=@|…)|(?=@))""",
    re.VERBOSE,
)
# The same with no scheme. After the @ of a package or an image stands a version or a digest.
_HOST = re.compile(r"@(?!sha\d|latest\b|v?\d+(?:\.[\dx]+){0,2}(?![\w.]))[\w-][\w.-]{0,200}+(:\d|/)?")
_USER_BEFORE = re.compile(r"""(?:^|(?<=[\s"'`=(,|]))([A-Za-z_][\w.-]{0,63}+):(?!//)([^\s"'`:\\]{3,100}+)$""")
# What follows one of these is a mail address or a package.
_LABELS = word_set(
    """mailto mail email from to cc bcc author contact user group serviceaccount sip sips xmpp acct smtp rfc822 npm jsr
    pkg github workspace docker uses"""
)
_SCHEME = CuedPattern("bearer|basic", r"(?:bearer|basic)(?: +|%20)([\w.~+/=-]{8,}+)")
_COOKIES = CuedPattern(
    "cookie|curl",
    rf"(?:cookie(?:{_Q})?(?:: ?|, ?| ?= ?| )|curl\b[^|;]{{0,400}}? -b )(?:{_Q})?"
    rf"""([\w.-]{{1,80}}=(?:(?<==){_Q}[^\s"'\\]{{0,400}}+{_Q}|[^\n"'\\]){{1,4000}}+)""",
)
_COOKIE = re.compile(rf"""([\w.-]{{1,80}}+)=(?:{_Q})?([^\s;"'\\]{{8,}}+)""")
# As a browser's driver or an HTTP library lists them.
_COOKIE_JAR = re.compile(rf"cookies(?:{_Q})? ?[:=] ?(\[[^\]]{{1,20000}}+|\{{[^}}]{{1,20000}}+)")
_JAR_VALUE = re.compile(rf""": ?{_Q}([^\s"'\\]{{16,}}+)""")
# In a text that holds the word, the first pattern finds a block, and the second each credential in it.
_BLOCKS = [
    (
        "kind: Secret",
        re.compile(r"\b(?:data|stringData):((?:\n++(?: {0,8}\d{1,6}\|)? {2,20}+[\w.-]{1,100}+: [^\n]{1,8000}+)++)"),
        re.compile(rf""": (?:{_Q})?([^\s"'\\]{{4,}}+)"""),
    ),
    # The private parts of a JSON Web Key.
    (
        "kty",
        re.compile(r"\{([^{}]{1,8000}+)"),
        re.compile(rf"{_Q}(?:k|d|p|q|dp|dq|qi){_Q}: ?{_Q}([\w-]{{16,}}+)"),
    ),
]
# A command may go on over several lines.
_REACH = 800
_COOKIE_SETTINGS = ("path", "domain", "expires", "max-age", "samesite")


def find(plain: str, lower: Lower) -> Iterator[Span]:
    for word in _PLACE_WORDS & lower.cues:
        for start, end in _around(word, lower.text):
            for match in _pattern_of(word).finditer(plain, start, end):
                if not is_stand_in(match[match.lastindex or 0]):
                    yield match.span(match.lastindex or 0)
    for match in _USER_PART.finditer(plain):
        if looks_random(match[1]) or (len(match[1]) >= 20 and is_mixed(match[1])):
            yield match.span(1)
        if match[2] and not is_stand_in(match[2]):
            yield match.span(2)
    if ":" in plain:
        yield from _before_hosts(plain)
    for word, blocks, values in _BLOCKS:
        for block in blocks.finditer(plain) if word in plain else ():
            yield from (one.span(1) for one in values.finditer(plain, *block.span(1)) if not is_stand_in(one[1]))
    for match in _SCHEME.finditer(lower):
        value = plain[match.start(1) : match.end(1)]
        # `Basic` is also a plain word, and what follows it in a header is base64.
        is_prose = match[0].startswith("basic") and bool(re.search(r"[.-]\w|^[A-Z]?[a-z]+\d*$", value))
        if (is_mixed(value) or looks_random(value, 12)) and not is_stand_in(value) and not is_prose:
            yield match.span(1)
    for header in _COOKIES.finditer(lower):
        cookies = _COOKIE.finditer(lower.text, *header.span(1))
        yield from (one.span(2) for one in cookies if one[1] not in _COOKIE_SETTINGS and not is_stand_in(one[2]))
    for jar in _COOKIE_JAR.finditer(lower.text):
        yield from (one.span(1) for one in _JAR_VALUE.finditer(plain, *jar.span(1)) if looks_random(one[1]))


@cache
def _pattern_of(word: str) -> re.Pattern[str]:
    """Most are never needed, and compiling them all would slow every command's start."""
    return re.compile(next(pattern for words, pattern in _PLACES.items() if word in words.split(",")))


def _around(word: str, text: str) -> Iterator[Span]:
    """From the line of each use to the end of a line well after it. No two of these stretches overlap."""
    end = 0
    while (at := text.find(word, end)) >= 0:
        start = max(end, text.rfind("\n", end, at))
        while (following := text.rfind(word, at + 1, at + _REACH)) >= 0:
            at = following
        end = line_end if (line_end := text.find("\n", at + _REACH // 2)) >= 0 else len(text)
        yield start, end


def _before_hosts(plain: str) -> Iterator[Span]:
    for host in _HOST.finditer(plain):
        earliest = max(0, host.start() - 170)
        if plain.find(":", earliest, host.start()) < 0:
            continue
        if (user := _USER_BEFORE.search(plain, earliest, host.start())) and not is_stand_in(user[2]):
            is_an_address = "." in host[0] and not host[1] and re.fullmatch(r"[a-z\d._+-]+", user[2])
            if user[1].lower() not in _LABELS or (user[1] == "user" and not is_an_address):
                yield user.span(2)
