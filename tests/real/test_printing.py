"""Reports as real Chromium prints them, and as it lays them out for a phone."""

import re
import shutil

import pypdfium2
import pytest
from playwright.sync_api import sync_playwright

from captures.recording import record
from tests.support.able_model import able_model, says
from tests.support.bench import exchange_of
from tests.support.command import cli
from tests.support.wire import call, call_reply, called, request, result, text_reply, usage, user

pytestmark = pytest.mark.real

NAMES = [f"Qwen3-Coder-30B-A3B-Instruct-{kind}" for kind in ("Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0")]
FAILING = range(20, 299, 37)
# The first four of the style sheet, in the light scheme.
COLOURS = ["2f74d8", "e08a1e", "1f9e77", "8f5fd6"]
# What reaches past the page or past its own box, or is cut off there.
HIDDEN = """() => [...document.querySelectorAll("main :not(svg, svg *, progress, meter)")].filter((one) => {
  const isCut = one.scrollWidth > one.clientWidth + 1 || one.scrollHeight > one.clientHeight + 1;
  const isOutside = one.getBoundingClientRect().right > innerWidth;
  return one.checkVisibility() && (isOutside || (isCut && getComputedStyle(one).overflow != "visible"));
}).map((one) => one.outerHTML.slice(0, 100))"""


@pytest.fixture
def open_report(offline, captures, tmp_path):
    assert shutil.which("chromium"), "Chromium is missing; `make test-real` installs it"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def opened(reference):
            cli("report", reference, "-o", tmp_path / "r.html", "--captures", captures, status=0)
            page = browser.new_page(viewport={"width": 390, "height": 800}, color_scheme="dark")
            page.goto((tmp_path / "r.html").as_uri())
            return page

        yield opened
        browser.close()


def printed(page):
    """With the print dialog's defaults, which leave backgrounds out."""
    return pypdfium2.PdfDocument(page.pdf(format="A4"))


def text_in(sheets):
    """Without white space, since a line may break anywhere."""
    return re.sub(r"\s", "", "".join(sheet.get_textpage().get_text_bounded() for sheet in sheets)).replace("\x02", "-")


def test_a_printed_report_of_300_turns_has_every_call_with_the_failed_ones_first(open_report, bench):
    history = [user("Find every book")]
    for turn in range(300):
        made = call(arguments={"title": f"book-{turn}-of-many"}, id=f"c{turn}")
        reply = call_reply(made, usage=usage(90 * turn + 90, 9, 90 * turn)) if turn < 299 else text_reply("All found.")
        record(bench.store, exchange_of(request(*history), reply, named_session="long", started_at=1e9 + 5 * turn))
        history += [called(made), result({"error": f"shelf-{turn}-is-locked"} if turn in FAILING else "ok", f"c{turn}")]
    page = open_report("long")
    assert page.evaluate(HIDDEN) == []

    sheets = printed(page)
    assert [turn for turn in FAILING if f"shelf-{turn}-is-locked" not in text_in([sheets[0], sheets[1]])] == []
    calls, rest = text_in(sheets).split("CallsTurnToolArgumentsStatusDetail")[1:], text_in(sheets)
    listed = [int(turn) for turn in re.findall(r"book-(\d+)-of-many", "".join(calls))][:299]
    assert listed == [*FAILING, *(turn for turn in range(299) if turn not in FAILING)]
    # The last column of the widest table, and what is folded on a screen.
    assert rest.count("okfind_book") >= 299
    assert "assistantAllfound." in rest


def test_a_printed_ranking_has_its_bars_and_whole_names_in_one_colour_each(
    open_report, new_backend, captures, tmp_path
):
    cases = [
        f"- {{id: c{n}, category: {'history' if n % 2 else 'physics'}, prompt: '{n}', exact: x}}" for n in range(10)
    ]
    (tmp_path / "cases.yaml").write_text("\n".join(cases))
    backends = []
    for place, name in enumerate(NAMES):
        # The later, the better, so that the ranking reverses the plan's order.
        backend, right = new_backend(), [str(n) for n in range(4 + 2 * place)]
        backend.reply = able_model(
            lambda asked, right=right: says("x" if asked.json["messages"][-1]["content"] in right else "y", asked)
        )
        backends += ["--backend", f"{name}={backend.url}"]
    cli("bench", "tasks", tmp_path / "cases.yaml", *backends, "--captures", captures, status=0)
    page = open_report("last-run")
    assert page.evaluate(HIDDEN) == []

    page.emulate_media(color_scheme="light")
    coloured = page.locator(".lane:not(.grey):has(.track), .legend span, .key").evaluate_all(
        "(all) => all.map((one) => [one.textContent, getComputedStyle(one.querySelector('i') ?? one)"
        ".getPropertyValue('--c')])"
    )
    for name, colour in zip(NAMES, COLOURS, strict=True):
        assert {found for label, found in coloured if name in label} == {f"#{colour}"}

    page.emulate_media(color_scheme="dark")
    first = printed(page)[0]
    pixels = bytes(first.render(rev_byteorder=True).buffer)
    assert all(bytes.fromhex(colour) * 30 in pixels for colour in COLOURS), "a bar is blank"
    assert all(re.search(rf"\d\.\d{name}", text_in([first])) for name in NAMES)
