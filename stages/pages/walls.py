"""Telling content from captchas, paywalls, menus and other pages that only stand in its place.

A wall is short and speaks to the visitor. So its phrases count only in a short text, and not where
they are quoted: an article about captchas is content.
"""

import re
from itertools import islice

_EXAMINED = 30_000  # characters; a verdict on more would cost time and say the same
_SHORT = 1500
_TEASER = 3000

_IMAGE = re.compile(r"!\[[^\[\]\n]*\]\([^()\s]*(?: \"[^\"\n]*\")?\)")
_LINK = re.compile(r"\[([^\[\]]*)\]\((?:[^()\n]|\([^()\n]*\))*\)")
_SYNTAX = re.compile(r"[*#`|>\\]+|[-=_]{3,}")
_QUOTED = re.compile(r'```.*?```|`[^`\n]+`|"[^"\n]{1,200}"|“[^“”\n]{1,200}”', re.DOTALL)
_SENTENCE_END = re.compile(r"\w[.!?](?:\s|$)|[。\uff01\uff1f।]")
_WORD = re.compile(r"\w+")
_WIDE = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")


def _any(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases))


_CAPTCHA = _any(
    r"(verify|verifying|confirm|prove|make sure|let us know)( that)? "
    r"you( are|'re) (a |not a )?(human|robot|bot)",
    r"are you a (human|robot)\?",
    r"checking (your browser|if the site connection is secure)",
    r"needs to review the security of your connection",
    r"enable javascript and cookies to continue",
    r"please (complete|solve) (the|this) (captcha|security check|challenge)",
    r"(complete|solve) the (captcha|security check|challenge)( below)? to (continue|access|proceed)",
    r"(enter|type) the characters you see",
    r"press (&|and) hold to confirm",
    r"unusual (traffic|activity) from your",
    r"made us think you were a bot",
    r"performing security verification",
    r"making sure you're not a bot",
    r"dass sie (ein mensch|kein roboter) sind",
    r"que vous (êtes (un )?humain|n'êtes pas un robot)",
    r"que (usted )?(eres|es) (un )?(ser )?humano",
    r"что вы не робот",
    r"请完成(安全|人机)?验证",
)
_PAYWALL = _any(
    r"(subscribe|subscription|become a member|upgrade)[^.!?]{0,40} to (continue|keep) reading",
    r"subscribe( now| today)? to (continue|unlock|(read|access|view) (the (full|rest)|this))",
    r"to (continue|keep) reading[^.!?]{0,40}(subscri|sign in|log in|register)",
    r"to read the (full|rest of the) (article|story)[^.!?]{0,20}subscri",
    r"this (article|story|content|post) is[^.!?]{0,30} "
    r"(for|to) (our )?(paid |paying |premium )?(subscribers|members)",
    r"you('ve| have) (reached|used|read)[^.!?]{0,40}(free (articles?|stories)|article limit)",
    r"(a )?subscription (is )?required to (read|continue|view|access)",
    r"continue reading (your article |this article )?with a",
    r"(article|contenu) (est )?réservé aux abonnés",
    r"(nur|exklusiv) für abonnenten",
    r"exclusivo para suscriptores",
)
_NOTICES = {
    "a captcha or bot check": _CAPTCHA,
    "a paywall": _PAYWALL,
    "a block page": _any(
        r"you don't have permission to access",
        r"you('ve| have) been blocked",
        r"access to this page has been denied",
        r"your (request|ip address|access) (has been|was) (blocked|denied)",
        r"incapsula incident id|cloudflare ray id",
        r"(content|site|website) is (currently )?(not |un)available in your (country|region)",
    ),
    "a login wall": _any(
        r"(log|sign) ?(in|up)( or [a-z ]{1,20})? "
        r"to (continue|keep reading|(read|view|see|access) (this|the full))",
        r"you (must|need to) be (logged|signed) in to (view|read|see|access)",
        r"(create a free account|register( for free)?) to (continue|keep) reading",
    ),
    "a consent wall": _any(r"before you continue to \w+", r"accept (all |our )?cookies to continue"),
}
_NEEDS_SCRIPTS = _any(
    r"(please|you need to|you must) (enable|turn on) (javascript|js\b)",
    r"javascript is (disabled|required|not available)",
    r"(doesn't|does not) work (properly )?without javascript",
)
_TITLES = {
    "a captcha or bot check": _any(
        r"just a moment|attention required|are you a (robot|human)|(robot|security|bot) check",
        r"(human|security|bot) verification|pardon our interruption|verify you are (a )?human",
    ),
    "a block page": _any(r"access denied|(403 )?forbidden|request (blocked|rejected)"),
    "a paywall": _any(r"subscribe to (read|continue)"),
    "an error page": _any(
        r"(error )?404|(404\W+)?(page )?not found|(503 )?service (temporarily )?unavailable"
    ),
}


def plain(markdown: str) -> str:
    """The words of some Markdown, on one line."""
    return " ".join(_SYNTAX.sub(" ", _LINK.sub(r"\1", _IMAGE.sub("", markdown))).split())


def length(text: str) -> int:
    """A length in characters, where one Chinese, Japanese or Korean character says as much as three."""
    return len(text) if text.isascii() else len(text) + 2 * len(_WIDE.findall(text))


def is_short(markdown: str) -> bool:
    """Whether a text is so short that what stands around it on its page may show it to be a wall's."""
    return all(length(plain(markdown[:end])) < _SHORT * 2 // 3 for end in (2 * _SHORT, _EXAMINED))


def fault(markdown: str, title: str | None, min_length: int, *, web_page: bool = True) -> str | None:
    """Say why a text is not content, or return None. Text files and PDFs need only be long enough."""
    markdown = markdown[: max(_EXAMINED, 4 * min_length)]
    size = length(plain(markdown))
    if web_page and (found := _wall(markdown, title, size) or _menu(markdown, size, min_length)):
        return found
    if size < min_length:
        return f"too short: {size} characters, where min_length is {min_length}" if size else "no text"
    return None


def is_barrier(fault: str | None) -> bool:
    """Whether a fault says that the page withholds its content, not just that little was found."""
    return fault is not None and not fault.startswith(("no text", "too short", "navigation only"))


def surrounding_wall(visible: str) -> str | None:
    """Look in all the visible text of a page for a notice that the extractor left out."""
    words = _unquoted(visible[:_EXAMINED])
    if _PAYWALL.search(words):
        return "a paywall"
    # A captcha beside a longer text guards a comment form, not the page.
    return "a captcha or bot check" if len(words) < _SHORT * 2 // 3 and _CAPTCHA.search(words) else None


def _unquoted(markdown: str) -> str:
    return plain(_QUOTED.sub(" ", markdown)).lower().replace("’", "'")


def _wall(markdown: str, title: str | None, size: int) -> str | None:
    if size >= _TEASER:
        return None
    words = _unquoted(markdown)
    if size >= _SHORT:
        # The opening of an article, cut off by a notice.
        return "a paywall" if _PAYWALL.search(words[-600:]) else None
    for name, notice in _NOTICES.items():
        if notice.search(words):
            return name
    if size < _SHORT // 3 and _NEEDS_SCRIPTS.search(words):
        return "a page that needs JavaScript"
    heading = re.split(r" [|–—·-] ", (title or "")[:200].lower())[0].strip(" .…!?")
    if size < _SHORT // 2:
        return next((name for name, pattern in _TITLES.items() if pattern.fullmatch(heading)), None)
    return None


def _menu(markdown: str, size: int, min_length: int) -> str | None:
    unlinked = _LINK.sub(" ", _IMAGE.sub("", markdown))
    own = length(" ".join(word[0] for word in islice(_WORD.finditer(unlinked), _SHORT // 4)))
    if size >= min_length and own < size * 0.2 and own < _SHORT // 2:
        return "navigation only"
    if size >= _TEASER or "```" in markdown or "|" in markdown or len(_SENTENCE_END.findall(unlinked)) > 1:
        return None
    # Some services give no links. Then a menu is many short labels, with no sentence, table or listing.
    labels = [label for line in markdown.splitlines() if (label := plain(line).strip("- "))]
    short = sum(len(label.split()) <= 3 and length(label) < 40 for label in labels)
    figures = sum(any(map(str.isdigit, label)) for label in labels)
    if len(labels) >= 8 and short >= 0.9 * len(labels) and figures < 0.3 * len(labels):
        return "navigation only"
    return None
