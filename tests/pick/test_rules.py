"""Each rule, on invented hits of the kinds that searches bring."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from querymill.stages.pick.records import Evidence, Found
from querymill.stages.pick.rules import parse_rule
from querymill.stages.urls import canonical

DIRECTORIES = [
    "https://en.wikipedia.org/wiki/Tool | Tool - Wikipedia",
    "https://www.linkedin.com/company/acme-tools | Acme Tools | LinkedIn",
    "https://firms.example/uk/acme-tools-ltd-0123 | ACME TOOLS LTD - company profile",
]


def found(*lines):
    """Each line is a URL, and then perhaps ` | TITLE` and ` ~ TEXT`."""
    hits = []
    for line in lines:
        head, _, text = line.partition(" ~ ")
        url, _, title = head.partition(" | ")
        hits.append(Found(*canonical(url), title, text))
    return hits


def pick(rule, name, *lines, **more):
    return parse_rule(rule)(Evidence(name, found(*lines), **more))


@pytest.mark.parametrize(
    ("name", "hit", "home"),
    [
        ("Acme Tools Ltd", "https://www.acmetools.co.uk/ | Home", "https://www.acmetools.co.uk/"),
        ("ACME TOOLS, INC.", "https://acme-tools.com/contact?x=1 | Contact us", "https://acme-tools.com/"),
        ("Acme Tools", "https://careers.acmetools.com/ | Careers", "https://acmetools.com/"),
        ("Acme Tools official site", "https://acme.tools/ | Welcome", "https://acme.tools/"),
        ("Müller & Söhne GmbH & Co. KG", "https://mueller-soehne.de/ | Start", "https://mueller-soehne.de/"),
        ("Bäckerei Rösch", "https://bäckerei-rösch.de/ | Start", "https://xn--bckerei-rsch-gcb4x.de/"),
        (
            "Société Fromagère S.A.R.L.",
            "https://societefromagere.fr/fr/ | Accueil",
            "https://societefromagere.fr/",
        ),
        ("Łódzkie Młyny Sp. z o.o.", "https://lodzkiemlyny.pl/ | Start", "https://lodzkiemlyny.pl/"),
        ("Northern Institute of Tide Research", "https://nitr.org/ | Welcome", "https://nitr.org/"),
        ("Harbour Safety Office", "https://hso.gov.mt/en/ | HSO Home", "https://hso.gov.mt/"),
        ("ООО «Северный Якорь»", "https://severny-yakor.ru/ | Главная", "https://severny-yakor.ru/"),  # noqa: RUF001
        ("青海工具株式会社", "https://www.aomi.co.jp/ | 青海工具株式会社", "https://www.aomi.co.jp/"),
        ("AB Nordlys", "https://nordlysgroup.com/global/en.html | Home", "https://nordlysgroup.com/"),
        ("Koninklijke Vaart N.V.", "https://vaart.com/global | Vaart", "https://vaart.com/"),
        ("THS", "https://tideharboursurvey.org/ | Tide Harbour Survey", "https://tideharboursurvey.org/"),
        ("青海工具株式会社", "https://aomi.co.jp/ | 青海工具株式会社 公式サイト", "https://aomi.co.jp/"),
        ("شركة المنارة", "https://almanarah.com/ | المنارة", "https://almanarah.com/"),
        ("Acme Tools", "https://login.acmetools.com/ | Sign in", "https://acmetools.com/"),
        ("Acme Tools", "https://acmetools.wixsite.com/ | Home", "https://acmetools.wixsite.com/"),
    ],
)
def test_an_own_site_is_found_below_directories(name, hit, home):
    picked = pick("website", name, *DIRECTORIES[: 3 if "cme" in name.lower() else 2], hit)
    assert (picked.url, picked.confidence) == (home, "high")


@pytest.mark.parametrize(
    "hits",
    [
        DIRECTORIES,
        ["https://www.gov.pl/ | Acme Tools"],
        ["https://acmetools.en.alibaba.com/ | Acme Tools Ltd"],
        ["https://daily.example/2024/05/acme-tools-closes | Acme Tools closes its doors"],
        [*DIRECTORIES, "https://acmetools.com/ | acmetools.com is for sale"],
        ["https://www.toolshed.example/range/saws | Saws and drills"],
    ],
)
def test_no_site_is_better_than_a_wrong_one(hits):
    picked = pick("website", "Acme Tools Ltd", *hits)
    assert (picked.url, picked.domain, picked.confidence) == (None, None, None)
    assert picked.reason


def test_a_look_alike_is_never_sure_and_loses_to_the_real_one():
    alike = "https://acmefoods.com/ | Acme Foods"
    assert pick("website", "Acme Tools", alike).confidence in (None, "low")
    picked = pick("website", "Acme Tools", alike, "https://acmetools.com/ | Acme Tools")
    assert (picked.domain, picked.other) == ("acmetools.com", "https://acmefoods.com/")


@pytest.mark.parametrize("hit", ["https://at.com/ | Air Travel", "https://tools.com/ | Buy saws"])
def test_a_domain_that_may_fit_by_chance_is_not_sure(hit):
    assert pick("website", "Acme Tools", hit).confidence != "high"


def test_a_subsidiary_is_not_its_parent():
    hits = ["https://acme.com/ | Acme", "https://acme-energy.com/ | Acme Energy"]
    assert pick("website", "Acme Energy AG", *hits).domain == "acme-energy.com"


def test_a_directory_is_its_own_site():
    assert pick("website", "Amazon.com, Inc.", "https://www.amazon.com/ | Amazon.com").domain == "amazon.com"
    assert pick("website", "Yelp Inc.", "https://www.yelp.com/ | Yelp").domain == "yelp.com"


def test_a_domain_that_recurs_across_rows_is_a_directory():
    hit = "https://register.example/ | Acme Tools and other firms of Leeds"
    assert pick("website", "Acme Tools", hit).url
    assert not pick("website", "Acme Tools", hit, recurrence={"register.example": 1}).url


TWINS = [
    "https://acmetools.com/ | Acme Tools ~ Serving Ohio since 1950",
    "https://acme-tools.net/ | Acme Tools ~ 3 Mill Lane, Otley, (01943) 555-142. Also in Zürich",
]


@pytest.mark.parametrize(
    "more",
    [
        {"details": ["Otley"]},
        {"details": ["ZURICH"]},
        {"details": ["+44 1943 555142"]},
        {"details": ["sales@acme-tools.net"]},
        {"panels": found("https://acme-tools.net/ | Acme Tools Ltd")},
    ],
)
def test_other_evidence_tells_namesakes_apart(more):
    alone = pick("website", "Acme Tools", *TWINS)
    assert alone.domain == "acmetools.com"
    assert pick("website", "Acme Tools", *TWINS, **more).domain == "acme-tools.net"


@pytest.mark.parametrize(
    "local",
    [
        "https://acmetoolshull.example/about | Acme Tools Hull",
        "https://acme-tools-hull.example/ | Home ~ Joiners in Hull",
    ],
)
def test_the_name_with_the_row_s_town_is_the_name(local):
    picked = pick("website", "Acme Tools", "https://acmetools.com/ | Saws of Ohio", local, details=["Hull"])
    assert "hull" in picked.domain and picked.reason.startswith("the domain is the name")
    assert "domain is the name" not in pick("website", "Acme Tools", local, details=["Leeds"]).reason


def test_the_country_or_the_town_tells_namesakes_apart():
    twins = ["https://acmetools.com.au/ | Acme Tools", "https://acmetools.co.uk/ | Acme Tools"]
    for place in ("United Kingdom", "Royaume-Uni", "Great Britain", "Leeds"):
        assert pick("website", "Acme Tools", *twins, details=[place]).domain == "acmetools.co.uk"


def test_a_town_that_is_also_a_country_s_name_counts_for_both():
    twins = ["https://acmetools.com.au/ | Acme Tools", "https://acmetools.es/ | Acme Tools"]
    assert pick("website", "Acme Tools", *twins, details=["Granada"]).domain == "acmetools.es"


def test_a_panel_of_another_organisation_counts_for_nothing():
    assert not pick("website", "Acme Tools", *DIRECTORIES, panels=found("https://zenith.com/ | Zenith")).url


def test_a_page_that_was_read_can_show_the_name():
    hit = "https://hardware-house.example/ | Welcome"
    assert not pick("website", "Acme Tools", "https://other.example/a | Saws", hit).url
    text = f"{'Saws and drills. ' * 60} Hardware House is a trading name of Acme Tools Ltd."
    assert pick("website", "Acme Tools", f"{hit} ~ {text}").confidence == "medium"


LINKEDIN = "https://uk.linkedin.com"


@pytest.mark.parametrize(
    ("hits", "path", "confidence"),
    [
        (["/in/jo | Jo Doe - Acme Tools", "/company/acme-tools | Acme Tools"], "/company/acme-tools", "high"),
        (
            ["/company/acme-foods | Acme Foods", "/company/991 | Acme Tools Ltd | LinkedIn"],
            "/company/991",
            "high",
        ),
        (["/company/acme-tools-ltd/jobs?trk=a | Acme Tools: Jobs"], "/company/acme-tools-ltd", "high"),
        (
            ["/company/acme-tools | Acme Tools", "/company/acmetools | Acme Tools"],
            "/company/acme-tools",
            "medium",
        ),
        (
            ["/company/acme-tools | Acme Tools", "/company/acme-tools/about | Acme Tools"],
            "/company/acme-tools",
            "high",
        ),
        (["/company/991/jobs | Acme Tools: Jobs", "/company/991 | Acme Tools"], "/company/991", "high"),
        (["/company/uk | Acme Tools UK", "/company/991 | Acme Tools"], "/company/991", "medium"),
        (["/company/acme-tools-2 | Acme Tools"], "/company/acme-tools-2", "high"),
        (["/company/acme-tools-24 | Acme Tools 24"], "/company/acme-tools-24", "low"),
        (["/company/acme-tools-direct | Acme Tools Direct"], "/company/acme-tools-direct", "low"),
        (["/company/acme-foods | Acme Foods | LinkedIn"], None, None),
        (["/posts/acme-tools_1 | Acme Tools", "/jobs/view/1 | Acme Tools"], None, None),
    ],
)
def test_a_page_on_a_named_site(hits, path, confidence):
    own = "https://acmetools.com/company/acme-tools | Acme Tools"
    picked = pick("linkedin.com/company", "Acme Tools Ltd", own, *(LINKEDIN + hit for hit in hits))
    assert (picked.url, picked.confidence) == (path and LINKEDIN + path, confidence)


@pytest.mark.parametrize(
    ("name", "hit", "is_picked"),
    [
        ("Northern Institute of Tide Research", "/company/nitr | NITR | LinkedIn", True),
        ("Acme - Tools and Hire", "/company/77 | Acme - Tools and Hire | LinkedIn", True),
        ("Севербанк", "/company/severbank | Severbank", True),
        ("Севербанк", "/company/silverbank | Silverbank", False),
        ("Acme Tools", "/posts/acme-tools_hiring-1 | Acme Tools on LinkedIn: we are hiring", False),
    ],
)
def test_other_spellings_of_a_profile(name, hit, is_picked):
    assert bool(pick("linkedin.com", name, LINKEDIN + hit).url) == is_picked


@pytest.mark.parametrize(
    ("typed", "url", "other"),
    [
        ("https://A.example/Guide?utm_source=x#top", "https://a.example/Guide", None),
        ("site:a.example/Guide", "https://a.example/Guide", None),
        ("https://a.example/guide", None, "https://a.example/Guide"),
        ("http://www.a.example/Guide/", None, "https://a.example/Guide"),
        ("https://a.example/Guide/3", None, "https://a.example/Guide/2"),
        ("a guide", None, None),
    ],
)
def test_exact(typed, url, other):
    picked = pick("exact", typed, "https://a.example/Guide/2", "https://a.example/Guide")
    assert (picked.url, picked.other) == (url, other)


TITLE = "Tidal effects on the growth of Fucus in Norway"


@pytest.mark.parametrize(
    ("typed", "title", "confidence"),
    [
        (TITLE, "TIDAL EFFECTS on the growth of <i>Fucus</i> in Norway.", "high"),
        ("Marées & côtes", "Marees &amp; cotes", "high"),
        (f"Doe, J., & Roe, A. (2004). {TITLE}. Marine Notes, 3, 1-9.", TITLE, "high"),
        (TITLE, f"{TITLE}: a ten-year study", "medium"),
        (f"Doe J. {TITLE}. Mar Notes. 2004;3:1-9.", f"{TITLE}: a ten-year study", "medium"),
        (TITLE, f"[PDF] {TITLE} - Marine Notes", "medium"),
        (TITLE, "Tidal effects on the growth of ...", "medium"),
        (TITLE.replace("growth", "grwoth"), TITLE, "low"),
        (TITLE, TITLE.replace("Norway", "Sweden"), None),
        (TITLE, f"Correction to: {TITLE}", None),
        (TITLE, f"{TITLE}: reply to Doe", None),
        (f"{TITLE} I", f"{TITLE} II", None),
        ("Tides", "Tides: a history", None),
        ("Tides", "Tides | Marine Notes", "medium"),
        (TITLE, f"[2401.01234] {TITLE}", "high"),
        ("IL-1beta in tidal snails", "IL-1β in tidal snails", "high"),
        ("A C++ primer", "A C primer", None),
        (f"Doe, J. (2004). {TITLE}. Marine Notes, 3.", "Tidal effects", None),
        (f"Doe, J. (2004). {TITLE}. Marine Notes, 3.", "Marine Notes", None),
    ],
)
def test_title(typed, title, confidence):
    picked = pick(
        "title", typed, "https://doi.org/10.1/a | Something else", f"https://doi.org/10.1/b | {title}"
    )
    assert (picked.url, picked.confidence) == (confidence and "https://doi.org/10.1/b", confidence)


def test_the_year_tells_two_works_of_one_title_apart():
    twins = [f"https://doi.org/10.1/{year} | {TITLE} ~ {year}-01-01" for year in (2003, 2004)]
    assert pick("title", TITLE, *twins).confidence == "medium"
    assert pick("title", TITLE, *twins, details=["2004"])[::2][:2] == ("https://doi.org/10.1/2004", "high")
    assert pick("title", f"Doe, J. (2004a). {TITLE}. Notes.", *twins).url == "https://doi.org/10.1/2004"


@pytest.mark.parametrize(
    ("typed", "title", "details", "confidence", "why"),
    [
        (TITLE, TITLE, ["2003"], "high", "the same title"),
        (TITLE, TITLE, ["1987"], "medium", "it is of 2004"),
        (f"Doe, J. (1987). {TITLE}. Notes.", TITLE, [], "medium", "it is of 2004"),
        ("Tides of the storm of 1953", "Tides of the storm of 1953", [], "high", "the same title"),
        ("Introduction", "Introduction", [], "medium", "many works"),
        ("Introduction", "Introduction", ["Ann Ash"], "high", "the same title"),
        ("Doe, J. (2004). Tidal effects. Notes.", "Tidal effects", [], "medium", "a short title"),
    ],
)
def test_a_work_of_the_right_title_may_be_another(typed, title, details, confidence, why):
    hit = Found("https://doi.org/10.1/a", "doi.org", title, "Ann Ash", 2004)
    picked = parse_rule("title")(Evidence(typed, [hit], details))
    assert picked.confidence == confidence and why in picked.reason


@given(st.sampled_from(["website", "exact", "title", "a.example/x"]), st.text(), st.text(), st.text())
def test_any_text_gives_a_hit_or_a_blank_with_a_reason(rule, name, title, cell):
    hits = [Found("https://a.example/x/y", "a.example", title, cell), Found("http://[::1]/", "::1", title)]
    picked = parse_rule(rule)(Evidence(name, hits, [cell]))
    assert picked.reason
    assert picked.domain in (None, "a.example")
    assert bool(picked.url) == bool(picked.confidence)
