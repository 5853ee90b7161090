from querymill.stages.research.passages import best_passages

PAGE = """# History

The town was founded by fishermen who came up the river.

# Basic plan

The plan costs 10 dollars a month for each seat that you have.

# Large plan

The plan costs 25 dollars a month for each seat that you have.

# Again

The plan costs 25 dollars a month for each seat that you have.
"""


def test_the_best_come_first_and_only_exact_repeats_are_left_out():
    found = best_passages("what does the large plan cost?", PAGE, None, 5, markdown=True)
    assert [each.heading for each in found] == ["Large plan", "Basic plan", "History"]
    assert found[0].match == 1 > found[1].match > found[2].match == 0
    assert best_passages("what does the large plan cost?", PAGE, None, 1, markdown=True) == found[:1]


def test_offsets_give_the_passage_as_it_is_stored():
    linked = "The [town](/town_(old)) has a **harbour**.[[1]](https://a.test/#n1) Boats come daily."
    page = f"# Port\n\nWe use cookies.\n\n{linked}\n\n{PAGE}"
    found = best_passages("harbour boats", page, None, 9, markdown=True)
    assert found[0].text == "The town has a harbour. Boats come daily."
    assert [page[each.start : each.end] for each in found] == [linked, *(each.text for each in found[1:])]


def test_a_page_that_does_not_match_or_has_no_words():
    assert [each.match for each in best_passages("zebras", PAGE, None, 2, markdown=True)] == [0, 0]
    assert best_passages("zebras", " \n", None, 2, markdown=False) == []


def test_text_without_full_stops_gives_its_best_piece():
    text = "and so we went on " * 900 + "to the zebra crossing " + "and so we went on " * 900
    [found] = best_passages("zebra crossing", text, None, 1, markdown=False)
    assert "zebra" in found.text and len(found.text) < 1000
    assert text[found.start : found.end] == found.text
