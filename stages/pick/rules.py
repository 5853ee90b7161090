"""The rules of `--pick`. Each is a function from a row's evidence to a pick."""

import html
import re
import unicodedata
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote, urlsplit

from querymill.stages.pick.names import Name, title_parts, word_set, words
from querymill.stages.pick.records import Confidence, Evidence, Found, Pick, blank
from querymill.stages.pick.website import pick_website, shows_details
from querymill.stages.urls import canonical, covered, origin_of, site_filter

Rule: TypeAlias = Callable[[Evidence], Pick]

_OPERATOR = re.compile(r"\A(site|info|inurl|url|intitle|allintitle):\s*", re.IGNORECASE)
_MARKUP = re.compile(r"</?[a-z][\w:]*[^<>]*>|\A\[(pdf|html|book|citation|\d{4}\.\d+(v\d+)?)\]", re.IGNORECASE)
_SUBTITLE = re.compile(r"[:?.]\s+|\s+[-–—|]\s+")
_SENTENCE = re.compile(r"""[.?!,"“”]+(?:\s+|$)|\s+["“]|\)\s+""")
# Words by which a title is that of a notice or an answer to a work, or of another part of it.
_ANOTHER_WORK = re.compile(
    r"\b(reply|response|comments?|commentary|errat\w+|correction|corrigendum|retract\w+|part|vol\w*)\b"
)
_SIGNS = re.compile(r"(?<=\w)(\+\+|#)|(?<![\u0370-\u03ff])[\u03b1-\u03c9](?![\u0370-\u03ff])")
# On a social site, how the path of what is nobody's own page starts, and how that of a page's tab ends.
_NOT_PROFILES = word_set("posts pulse feed jobs search hashtag groups events watch p reel")
_TAB = re.compile(r"/(about|jobs|life|people|posts|products|photos|videos|reviews)/?(\?.*)?$")
_YEAR = re.compile(r"\b(?:1[6-9]|20)\d\d(?=[a-z]?\b)")
_DISTINCTIVE = 4  # words, from which a title is unlikely to be the start of another work's


_TITLE_MATCHES: dict[int, tuple[Confidence, str]] = {
    5: ("high", "the same title"),
    4: ("high", "the title in the reference"),
    3: ("medium", "a short title in the reference"),
    2: ("medium", "the same title but for its ending"),
    1: ("low", "the same title but for a letter"),
}
_PROFILE_MATCHES: dict[int, tuple[Confidence, str]] = {
    3: ("high", "the page has the name"),
    2: ("medium", "the page's address has the name, but not its title"),
    1: ("low", "the page has a similar name"),
}


class _Match(NamedTuple):
    grade: int  # a key of one of the tables above, or 0
    url: str
    hit: Found
    page: str  # equal for hits that are the same page
    extra_words: int = 0  # of a profile's title, beyond the name's


def parse_rule(text: str) -> Rule:
    """Raises ValueError."""
    named: dict[str, Rule] = {"website": pick_website, "exact": pick_exact, "title": pick_title}
    if rule := named.get(text.strip().lower()):
        return rule
    if "." in text and (site := site_filter(text)):
        return partial(pick_profile, site=site)
    hint = "".join(f' Did you mean "{close}"?' for close in get_close_matches(text.lower(), named, 1))
    raise ValueError(f"a rule is website, exact, title, or a domain such as linkedin.com/company.{hint}")


def pick_profile(evidence: Evidence, site: str) -> Pick:
    """The organisation's page on a site such as LinkedIn, known by its title or its address."""
    name, matches = Name(evidence.name), list[_Match]()
    details = {word for cell in evidence.details for word in words(cell[:100])}
    for hit in evidence.hits:
        is_post = "/" not in site and hit.url.split("/")[3].partition("?")[0] in _NOT_PROFILES
        if covered(hit.url.lower(), hit.domain, [site.lower()]) and not is_post:
            # A number that only the address has is the site's way to keep namesakes apart.
            numbers = set(re.findall(r"\d+", hit.url)).difference(words(hit.title))
            url, by_address = _profile_page(hit, site, name, details | numbers)
            title = re.sub(r"\(@.*|\s+on \w+$", "", title_parts(hit.title)[0])  # "Acme (@acme) on X"
            by_title = name.likeness(title, details) if title else by_address
            if name.is_label("".join(words(hit.title.partition(" | ")[0]))):  # a name with a dash
                by_title = 1.0
            if by_address > 0.9:
                grade = 3 if by_title > 0.6 or name.stands_in(hit.title) else 2
            else:
                grade = 3 if by_title > 0.9 else int(by_title > 0.6)
            page = url.lower().split("/", 3)[3].rstrip("/")  # the same under each country's subdomain
            extra = set(words(title)).difference(words(evidence.name))
            matches.append(_Match(grade, url, hit, page, len(extra)))
    if not matches:
        return blank(f"no hit is a profile on {site}")
    return _best(matches, evidence, _PROFILE_MATCHES, f"no page on {site} has this name")


def pick_exact(evidence: Evidence) -> Pick:
    """The hit at the row's own URL. One typed with no scheme may have either."""
    text = _OPERATOR.sub("", evidence.name.strip()).strip('"')
    spellings = [text] if "://" in text else [f"https://{text}", f"http://{text}"]
    wanted = [found[0] for found in map(canonical, spellings) if found and "." in found[1]]
    if not wanted:
        return blank("the row has no URL to look for")
    variants = [hit for hit in evidence.hits if _loosely(hit.url) == _loosely(wanted[0])]
    other = next((hit.url for hit in variants if hit.url not in wanted), None)
    for hit in variants:
        if hit.url in wanted:
            return Pick(hit.url, hit.domain, "high", "the same URL", other)
    if other:
        return blank("only a variant of the URL was found", other)
    return blank("the URL is not among the hits", evidence.hits[0].url if evidence.hits else None)


def pick_title(evidence: Evidence) -> Pick:
    """The hit with the row's title. Case, accents, punctuation and markup do not count."""
    wanted = _plain_title(_OPERATOR.sub("", evidence.name.strip()))
    matches = [
        _Match(_title_grade(wanted, _plain_title(hit.title)), hit.url, hit, hit.url) for hit in evidence.hits
    ]
    if not matches:
        return blank("no hits")
    cited = _YEAR.findall(wanted)  # a reference's year tells works of one title apart, as a cell's does
    with_years = evidence._replace(details=[*evidence.details, *cited])
    pick = _best(matches, with_years, _TITLE_MATCHES, "no hit has this title")
    if pick.confidence == "high":
        hit = next(hit for hit in evidence.hits if hit.url == pick.url)
        if doubt := _doubt_of_work(hit, [year for year in cited if year not in hit.title], evidence):
            return pick._replace(confidence="medium", reason=f"{pick.reason}, but {doubt}")
    return pick


def _doubt_of_work(hit: Found, cited_years: list[str], evidence: Evidence) -> str:
    """Why a hit with the right title may be another work, such as a book's review or a later edition."""
    years = [int(year) for year in (*cited_years, *filter(_YEAR.fullmatch, evidence.details))]
    # A work that is online in one year is often printed in the next.
    if hit.year and years and all(abs(year - hit.year) > 1 for year in years):
        return f"it is of {hit.year}"
    if len(words(hit.title)) == 1 and not shows_details(hit, evidence):
        return "many works may have it"
    return ""


def _title_grade(wanted: str, title: str) -> int:
    ours, theirs = words(wanted), words(title)
    if not (ours and theirs):
        return 0
    if "".join(ours) == "".join(theirs):
        return 5
    if len(theirs) >= 2 and _is_cited(theirs, wanted):
        return 4 if len(theirs) >= _DISTINCTIVE else 3
    if words(title.rpartition(" | ")[0]) == ours:  # the site's name follows
        return 2
    main, *subtitle = _SUBTITLE.split(title, 1)
    if (
        len(words(main)) >= _DISTINCTIVE
        and _is_cited(words(main), wanted)
        and _is_subtitle("".join(subtitle))
    ):
        return 2
    for whole, start in ((wanted, theirs), (title, ours)):
        for cut in _SUBTITLE.finditer(whole) if len(start) >= _DISTINCTIVE else ():
            if words(whole[: cut.start()]) == start and _is_subtitle(whole[cut.end() :]):
                return 2
    if title.endswith("...") and len(theirs) > _DISTINCTIVE and "".join(ours).startswith("".join(theirs)):
        return 2  # a results page has cut it short
    differing = [(one, other) for one, other in zip(ours, theirs, strict=False) if one != other]
    return int(len(ours) == len(theirs) >= _DISTINCTIVE and len(differing) == 1 and _is_typo(*differing[0]))


def _is_subtitle(text: str) -> bool:
    return not _ANOTHER_WORK.search(text.lower())


def _is_cited(title: Sequence[str], reference: str) -> bool:
    """Whether a reference, with its authors and year, has this title between two punctuation marks."""
    if not _YEAR.search(reference) or " ".join(title) not in " ".join(words(reference)):
        return False
    parts = [words(part) for part in _SENTENCE.split(reference)]
    for start in range(1, len(parts)):
        if len(parts[start - 1]) > max(len(title), _DISTINCTIVE + 1):
            return False  # that was the title, and what follows is the journal
        if list(title) in (list(chain(*parts[start:end])) for end in range(start + 1, len(parts) + 1)):
            return True
    return False


def _is_typo(one: str, other: str) -> bool:
    """One letter is added, or two are swapped. A changed one may be meant, as in "micro" and "macro"."""
    short, long = sorted((one, other), key=len)
    if len(short) < 5 or not (one + other).isalpha() or one[0] != other[0]:
        return False
    dropped = (long[:at] + long[at + 1 :] for at in range(len(long)))
    swapped = (long[:at] + long[at + 1] + long[at] + long[at + 2 :] for at in range(len(long) - 1))
    return short in (*dropped, *swapped)


def _plain_title(text: str) -> str:
    text = _MARKUP.sub("", html.unescape(unicodedata.normalize("NFKC", text[:1000]))).strip()
    # Signs that tell titles apart become their names: those of "C++", "C#" and a lone Greek letter.
    return _SIGNS.sub(
        lambda sign: f" {unicodedata.name(sign[0][0]).removeprefix('GREEK SMALL LETTER')} ", text
    )


def _profile_page(hit: Found, site: str, name: Name, details: set[str]) -> tuple[str, float]:
    """The profile that a hit is a tab or a post of, and how like the name its address is."""
    origin, segments = origin_of(hit.url), urlsplit(hit.url).path.strip("/").split("/")
    likeness = [name.likeness(unquote(segment), details) for segment in segments]
    at = max(range(site.count("/"), len(segments)), key=likeness.__getitem__, default=None)
    if at is None or not likeness[at]:
        return _TAB.sub("", hit.url) if len(segments) > site.count("/") + 1 else hit.url, 0.0
    has_id = re.search(r"\d", "".join(segments[at + 1 : at + 2]))  # without which the address leads nowhere
    is_whole = has_id or not (segments[at + 1 :] or "?" in hit.url)
    return hit.url if is_whole else "/".join([origin, *segments[: at + 1]]), likeness[at]


def _best(
    matches: list[_Match], evidence: Evidence, grades: dict[int, tuple[Confidence, str]], none: str
) -> Pick:
    """The row's other cells decide between matches of one grade. Title and rank only break a tie."""

    def merit(match: _Match) -> tuple[int, int]:
        return match.grade, shows_details(match.hit, evidence) if match.grade and matches[1:] else 0

    best, *rest = sorted(matches, key=lambda match: (*merit(match), -match.extra_words), reverse=True)
    if not best.grade:
        return blank(none, best.url)
    confidence, reason = grades[best.grade]
    other = next((match for match in rest if match.page != best.page), None)
    if other and merit(other) == merit(best):
        confidence, reason = (
            "medium" if confidence == "high" else "low",
            f"{reason}, but another fits as well",
        )
    elif other and other.grade == best.grade:
        reason += ", with the row's other details"
    return Pick(best.url, best.hit.domain, confidence, reason, other.url if other else None)


def _loosely(url: str) -> str:
    return url.lower().partition("://")[2].removeprefix("www.").rstrip("/")
