"""The English that may differ between two wordings of one search. Any word not named here must stay.

The lists mostly name what is allowed, so a gap in them costs a paid call rather than a wrong merge.
"""

import re


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_WE = "(?:i|you|we|one)"
# Applied in order to the lower-case words. "_" joins a phrase into one term.
REWRITES = [
    (re.compile(rf"(?<!\S)(?:{pattern})(?!\S)"), replacement)
    for pattern, replacement in (
        (r"^(?:please )?(?:show me|tell me about|tell me|search for)|^please", ""),
        (r"(what|who|where|when|how)'s", r"\1 is"),
        (r"can't|cannot", "can not"),
        (r"won't", "will not"),
        (r"(do|does|did|is|are|was|were|has|have|should)n'?t", r"\1 not"),
        (r"^ *what (?:is|are)(?= the )", ""),
        (rf"(how|where|when|how (?:long|often)) (?:do|does|can|should) {_WE}", r"\1 to"),
        (r"how to|^ *(?:ways|steps) to", "how_to"),
        (rf"^ *can {_WE}", "can i"),
        (r"^ *(how|why|when|where) do(?:es)?", r"\1"),
        (r"^ *(?:the )?differences? between (.+) and", r"\1 vs"),
        (r"^ *what does (.+) mean$", r"\1 meaning"),
        (r"^ *how much (?:does|do) (.+) cost$", r"\1 price"),
        (r"^ *how many people live in", "population of"),
        (
            r"cost of living|things to do|side effects?|opening hours|net worth|best buy",
            lambda m: m[0].replace(" ", "_"),
        ),
        (r"(e) (mail|book|commerce|bike)(s?)", r"\1\2\3"),
        (
            r"wi fi|health care|web sites?|time zones?|data sets?|smart phones?",
            lambda m: m[0].replace(" ", ""),
        ),
        (r"new york city", "nyc"),
        (r"united states(?: of america)?|u\.s(?:\.a)?", "usa"),
        (r"united kingdom", "uk"),
        (r"european union", "eu"),
        (r"artificial intelligence", "ai"),
        (r"(?:cell|mobile) (phones?)", r"cell\1"),
        (r"homes(?= for (?:sale|rent))", "houses"),
        (r"auto(?= (?:insurance|loans?|repair|parts))", "car"),
        (r"^ *(?:the )?advantages of", "benefits of"),
        (r"^ *(?:the )?impacts? of", "effects of"),
        (r"near me", "nearby"),
        (r"get rid of", "eliminate"),
    )
]

# The words of a group stand for each other. "Fast" and "quick" do not: think of food.
SYNONYMS = {
    word: group.split("/")[0]
    for group in _set("""
    and/& vs/versus is/are 2/two 3/three 4/four 5/five 6/six 7/seven 8/eight 9/nine 10/ten
    cheap/inexpensive/affordable large/big larger/bigger largest/biggest faster/quicker
    fastest/quickest easiest/simplest nearest/closest annual/yearly rich/wealthy richest/wealthiest
    buy/purchase/buying/purchasing fix/repair/fixing/repairing choose/choosing install/installing
    uninstall/uninstalling configure/configuring convert/converting create/creating remove/removing
    delete/deleting update/updating upgrade/upgrading replace/replacing start/begin reduce/reducing
    car/automobile bike/bicycle plane/airplane/aeroplane movie/films photo/picture/photograph/pic
    kid/child/children teen/teenager/teenage mom/mum lawyer/attorney doctor/physician vet/veterinarian
    tv/television fridge/refrigerator sofa/couch trash/garbage/rubbish website/webpage bathroom/washroom
    disadvantage/drawback/downside meaning/definition
    statistic/stat information/info documentation/docs dictionary/dict repository/repo directory/folder
    configuration/config maximum/max advertisement/advert laboratory/lab
    math/mathematic exam/examination postgres/postgresql kubernetes/k8s javascript/js
    color/colour gray/grey center/centre meter/metre liter/litre theater/theatre fiber/fibre tire/tyre
    favorite/favourite flavor/flavour behavior/behaviour license/licence defense/defence jewelry/jewellery
    aluminum/aluminium organization/organisation organize/organise optimize/optimise analyze/analyse
    optimization/optimisation visualization/visualisation traveling/travelling modeling/modelling
    catalog/catalogue cafe/café knife/knives shelf/shelves
    """)
    for word in group.split("/")
}

PREPOSITIONS = _set(
    "of in for on at to from by with without into near about vs and or than between under over before after"
)
# "hotels in Rome" is "Rome hotels", but "bears in Chicago" are not the "Chicago Bears".
_OF_OR_FOR = """price cost recipe review tutorial documentation lyric requirement salary treatment example map
    specification rule ingredient schedule forecast"""
HEADS = {
    "of": _set(
        f"""{_OF_OR_FOR} capital population history symptom benefit disadvantage cause meaning height weight
        size age area cast plot summary biography effect side_effect gdp currency climate geography economy
        timezone opening_hour net_worth lifespan author founder ceo president mayor origin photo type address
        depth length density pronunciation synonym etymology location"""
    ),
    "in": _set(
        """weather hotel hostel restaurant cafe bar museum job apartment event concert beach attraction school
        plumber dentist lawyer doctor electrician gym calorie cost_of_living things_to_do climate temperature
        population timezone nightlife tour campsite price salary"""
    ),
    "for": _set(
        f"""{_OF_OR_FOR} weather exercise tip idea gift shoe insurance software tool template checklist
        remedy synonym alternative ticket toy lesson course"""
    ),
}
# As written, these need no preposition: "weather Oslo", "vegan restaurants Berlin".
BARE_HEADS = _set(
    "weather hotels hostels restaurants museums apartments jobs recipe lyrics symptoms tutorial"
)
JOURNEYS = _set("flight train bus ferry")  # "flights A to B" is "A to B flights"
RANKINGS = _set("best cheap cheapest")  # they may come before or after the place
# Keyword tools list every order of these. A last "free" is a price only after them: not in "sugar free".
FORMATS = _set("printable editable fillable downloadable online")
BEFORE_FREE = FORMATS | _set("template templates download pdf")
# The language of a programming question can stand at either end.
LANGUAGES = _set(
    "python java javascript typescript rust golang ruby php perl kotlin scala haskell c++ c# bash powershell "
    "sql mysql postgres sqlite pandas numpy pytorch django excel matlab css"
)
# Near these, "a" is a letter: "vitamin a", "a minor".
BEFORE_LETTER = _set(
    "vitamin hepatitis influenza flu strep type class grade group plan series serie part section schedule "
    "appendix model category terminal zone size usb blood option phase level form tier"
)
AFTER_LETTER = _set("minor major flat sharp level star record tag chord note positive negative and or to vs")
# With one of these the query may hold a title, and "Alien", "Aliens" and "The Alien" are three of them.
TITLE_SIGNS = _set(
    "movie film cast trailer plot lyric song album band tour novel book series season episode show game "
    "soundtrack sequel imdb"
)
