"""An organisation's name, and how well a domain, a title or part of a URL spells it.

Everything is compared as lower-case ASCII words, so accents, punctuation and scripts do not matter.
"""

import html
import re
import unicodedata
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher
from functools import cache, lru_cache

from anyascii import anyascii


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FORMS_BEFORE = word_set("the ooo oao zao pao ao tov pt uab sia oy firma")
_FORMS_AFTER = _FORMS_BEFORE | word_set(
    "and ab ae ag aps as asa bhd bv bvba cic co company corp corporation cv dd doo eg ehf ek eurl ev gbr "
    "gmbh inc incorporated jsc kft kg kgaa kk lda limited llc llp lp ltd ltda mbh nv nyrt ohg ou oyj pjsc "
    "plc pllc private pte pty pvt sa sab sarl sas sasu sdn se sl slu snc sp spa spol sprl srl sro ug ulc "
    "sti tbk vof zrt"
)
# These may stand in front too, but are sometimes part of the name there: "AB Volvo", but "SAS Institute".
_FORM_IN_FRONT = re.compile(
    r"(ab|a/s|as|n\.?v|s\.?c|s\.?a|sas|sarl|koninklijke|stichting)\.? ", re.IGNORECASE
)
_OTHER_FORMS = re.compile(
    r"株式会社|有限会社|合同会社|(科技|技术|集团)?(股份)?有限(责任)?公司|주식회사|\([株有주]\)"
    r"|\bsp\.? z o\.? ?o\b|\bde c\.?v\b|\bsan\.? ve tic\b"
    r"|\bpublic limited\b|\blimited liability\b|\bsociété anonyme|\bsociedad (anónima|limitada)"
    r"|\baktiengesellschaft|\bgesellschaft mit beschränkter haftung"
    r"|spółka (akcyjna|z o.*)|công ty (tnhh|cổ phần)|общество с ограниченной ответственностью"  # noqa: RUF001
    r"|((публичное|открытое|закрытое) )?акционерное общество|شركة|בע.מ",
    re.IGNORECASE,
)
_SEARCH_WORDS = re.compile(
    r"(?<=\S) +(official +)?(web ?site|home ?page|linkedin)$| official site$", re.IGNORECASE
)
_LINKING = word_set("and of the for de des du la le les di del der und et y en van")
# Words that a site or a profile adds to a name, or leaves out, without being another organisation.
_GENERIC = word_set("group holding holdings international global official online hq uk us usa")
_SPELLED_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})
_CONSONANTS = str.maketrans(
    {"c": "k", "q": "k", "x": "ks", "z": "s", "w": "v"} | dict.fromkeys("aeiouyjh", "")
)
_TITLE_PARTS = re.compile(r"\s+[-–—]\s+|\s*[|\uff5c·•:»]\s*|(?<=[\u3040-\u9fff])\s+")
_LONGEST_ACRONYM = 6
_LONGEST = 300  # characters of a name that count


@lru_cache(64)
def words(text: str) -> Sequence[str]:
    """Lower-case ASCII words. "S.p.A." and "O'Neil" are one word each, and "&" is "and"."""
    plain = anyascii(html.unescape(text)).lower().replace("&", " and ")
    return re.findall("[a-z0-9]+", re.sub(r"['`]|(?<=\b[a-z])[./](?=[a-z]\b)", "", plain))


@lru_cache(64)
def core_words(text: str) -> Sequence[str]:
    """The words of a name without its legal form, which may be several words at either end."""
    found = list(words(_OTHER_FORMS.sub(" ", unicodedata.normalize("NFKC", text))))
    while len(found) > 1 and found[-1] in _FORMS_AFTER:
        found.pop()
    while len(found) > 1 and found[0] in _FORMS_BEFORE:
        del found[0]
    return found


class Name:
    """`details` are the row's other cells. A firm with a common name adds its town or its trade to it."""

    def __init__(self, text: str, details: Collection[str] = ()) -> None:
        self._details = details
        text = _SEARCH_WORDS.sub("", unicodedata.normalize("NFC", text[:_LONGEST].strip()))
        # "Acme (South) Ltd" and "Acme Tools / Acme Hire" go by each part, and Müller is also Mueller.
        forms = [text, re.sub(r"\(.*?\)", " ", text), *re.split(r" (?:/|t/a|dba|d/b/a) ", text.lower())]
        forms += [*re.findall(r"\(([A-Z]{3,})\)", text), text.lower().translate(_SPELLED_OUT)]
        forms += [text[form.end() :]] if (form := _FORM_IN_FRONT.match(text)) else []
        spellings = dict.fromkeys(filter(None, (tuple(core_words(form)) for form in forms)))
        self._spellings = list(spellings) or [(text or "?",)]  # a name of symbols alone matches nothing
        self._all_words = words(text)
        self._transliterated = any(letter.isalpha() and ord(letter) > 0x36F for letter in text)
        self._wholes = {
            "".join(word for word in spelling if word not in left_out)
            for spelling in self._spellings
            for left_out in ((), _LINKING, _GENERIC, _LINKING | _GENERIC)
        } - {""}

    def is_label(self, label: str) -> bool:
        """Whether a domain's label, with no hyphens, is the whole name, as "acmetoolsltd" is."""
        label = label if label in self._wholes else label.removeprefix("the")
        for whole in self._wholes:
            if label.startswith(whole):
                rest = label[len(whole) :]
                if not rest or rest in _FORMS_AFTER or rest in _GENERIC or self._is_detail(rest):
                    return True
            if self._transliterated and _sounds_alike(whole, label):
                return True
        return False

    def _is_detail(self, letters: str) -> bool:
        return len(letters) > 2 and any(letters == "".join(words(cell[:_LONGEST])) for cell in self._details)

    def share_of_label(self, label: str) -> float:
        """How much of a label is made of the name's words, or of their first three letters or more."""
        best = 0
        for spelling in self._spellings:
            rest = label
            for word in spelling:
                for length in range(len(word), min(len(word), 3) - 1, -1):
                    if word[:length] in rest and (length > 2 or rest.startswith(word)):
                        rest = rest.replace(word[:length], " ", 1)
                        break
            best = max(best, len(label) - len(rest.replace(" ", "")))
        return best / max(len(label), 1)

    def begins_label(self, label: str) -> bool:
        """Whether a label starts with the name's first word, which is mostly the brand."""
        return any(len(first) > 2 and label.startswith(first) for first, *_ in self._spellings)

    def starts_with(self, word: str) -> bool:
        return self._spellings[0][0] == word

    def is_acronym_of(self, text: str) -> bool:
        word, *more = self._spellings[0]
        return not more and len(word) <= _LONGEST_ACRONYM and _initials(core_words(text)) == word

    def is_shortened_to(self, label: str) -> bool:
        """Whether a label is the starts of the name's words in order: an acronym, or "pacbio"."""
        spellings = (self._all_words, *self._spellings)
        if len(label) < 2 or self.starts_with(label):  # "acme" is not "Acm(e) E(nergy)"
            return False
        return any(_shortens(label, tuple(each)) for each in spellings if len(each) > 1)

    def stands_in(self, text: str) -> bool:
        """Whether a text has the whole name. A short one must be a word of its own."""
        found = words(text)
        joined = "".join(found)
        return any(
            each in (joined if len(each) > 6 or self._transliterated else found) for each in self._wholes
        )

    def share_in(self, text: str) -> float:
        """How many of the name's words a text has, from 0 to 1."""
        wanted = set(self._spellings[0]) - _LINKING or set(self._spellings[0])
        return 1.0 if self.stands_in(text) else len(wanted.intersection(words(text))) / len(wanted)

    def likeness(self, text: str, details: Collection[str] = ()) -> float:
        """How surely a short text is this name, from 0 to 1. It may add the words in `details`.

        If each has a word that the other lacks, they are two names: "Acme Tools" is not "Acme Foods".
        """
        other = core_words(text)
        if self.is_label("".join(other)) or self.is_label("".join(words(text))):
            return 1.0
        ours = set(self._spellings[0]) - _LINKING - _GENERIC
        theirs = {word for word in other if word in ours or word not in details}
        theirs -= _LINKING | _GENERIC | (_FORMS_AFTER - ours)
        if ours and theirs and (ours <= theirs or (theirs < ours and self._spellings[0][0] in theirs)):
            return 0.95 * 2 * len(ours & theirs) / (len(ours) + len(theirs))
        return 0.7 if other == [_initials(self._spellings[0])] or self.is_acronym_of(text) else 0.0


def title_parts(title: str) -> Sequence[str]:
    """The pieces of a title such as "Contact - Acme | Leeds"."""
    return _TITLE_PARTS.split(title)


def _initials(name: Sequence[str]) -> str | None:
    """None for fewer than three, which too many names share."""
    initials = "".join(word[0] for word in name if word not in _LINKING)
    return initials if len(initials) > 2 else None


def _sounds_alike(one: str, other: str) -> bool:
    """A name in another script has many Latin spellings, with the same consonants: "yandeks" is "yandex"."""
    ours, theirs = (re.sub(r"(.)\1+", r"\1", each.translate(_CONSONANTS)) for each in (one, other))
    likeness = SequenceMatcher(None, one, other).ratio()
    return likeness >= (0.85 if ours != theirs else 0.5 if len(ours) > 2 else 0.65)


def _shortens(label: str, name: tuple[str, ...]) -> bool:
    @cache
    def fits(at: int, word: int) -> bool:
        if at == len(label):
            return word > 1
        if word == len(name):
            return label[at:] in _FORMS_AFTER
        lengths = range(1, min(len(name[word]), len(label) - at) + 1)
        if any(label.startswith(name[word][:n], at) and fits(at + n, word + 1) for n in lengths):
            return True
        return (at > 0 or name[word] in _LINKING) and fits(at, word + 1)

    return any(word[0] == label[0] for word in name[:2]) and fits(0, 0)
