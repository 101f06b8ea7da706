"""The charts that overlay curves: each client's on the status page, and each run's in `compare`."""

from harness import ROOT, STEERED, Constant, fedagg, floats, wait_for
from synthetic_runs import record, write_losses, write_run

MARKUP = "</script><img src=x onerror=window.hacked=1><!--"


def open_saved(browser, tmp_path, *command, width=1200):
    page = tmp_path / "page.html"
    run = fedagg(*command, "--html", "--out", page, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    browser.open(page.as_uri(), width=width)


def lines_in(browser, section, selector="polyline"):
    """Returns the points of each line in the section's first chart, in pixels."""
    return browser.value(
        "[...document.querySelector(arguments[0])?.querySelectorAll(arguments[1]) ?? []]"
        ".map(line => [...line.points].map(({x, y}) => [x, y]))",
        f"#{section} svg",
        selector,
    )


def height_of(line):
    return max(y for _, y in line) - min(y for _, y in line)


def check_is_inert(browser):
    assert browser.value("[window.hacked, document.images.length]") == [None, 0]
    assert browser.console_errors() == []


class Improving(Constant):
    def evaluate(self, parameters, config):
        return float(self.tensors[0][0]) / config["server_round"], 1, {"__proto__": 0.5}


def test_a_live_page_ends_with_the_curves_of_a_fresh_page_and_keeps_the_choice(federation, browser):
    server = federation.serve(*STEERED, "--rounds=300")
    for name, value in (("__proto__", 420), (MARKUP, 630)):
        federation.flower(server, Improving(name, [floats(value)]))
    server.ctl("train", "--rounds=3")
    browser.open(server.url)
    browser.wait_for_text("#progress", "3 of 300")
    assert set(browser.texts("#client-curves .choices button")) == {"__proto__", MARKUP}
    assert [len(line) for line in lines_in(browser, "client-curves")] == [3, 3]
    browser.press("client-curves", "__proto__")
    assert browser.texts("#client-curves .readout") == ["__proto__140", "__proto__0.5"]

    server.ctl("train", "--rounds=207")
    browser.wait_for_text("#progress", "210 of 300")
    assert browser.texts("#client-curves .readout")[0] == "__proto__2"
    followed = lines_in(browser, "client-curves")
    assert [len(line) for line in followed] == [106, 106]
    browser.open(server.url)
    wait_for(lambda: lines_in(browser, "client-curves"))
    browser.press("client-curves", "__proto__")
    assert lines_in(browser, "client-curves") == followed
    check_is_inert(browser)


def test_wild_clients_do_not_flatten_the_others_and_show_when_chosen(browser, tmp_path):
    lines = (
        record(n, {"a": 2 / n, "b": 3 / n, "c": 2.5 / n, "huge": 10.0 ** (26 + n), "tiny": 1e-30})
        for n in range(1, 5)
    )
    open_saved(browser, tmp_path, "status", write_run(tmp_path / "run", lines))
    a, b, c, huge, _ = lines_in(browser, "client-curves")
    assert min(map(height_of, (a, b, c))) > 60
    assert height_of(huge) == 0
    assert "off the scale" in browser.texts("#client-curves svg")[0]
    assert browser.texts("#client-curves .note") == [""]

    browser.press("client-curves", "huge")
    [chosen] = lines_in(browser, "client-curves", ".chosen polyline")
    assert height_of(chosen) > 0
    assert browser.texts("#client-curves .readout") == ["huge1.0e+30"]
    assert browser.texts("#client-curves [aria-pressed=true]") == ["huge"]
    browser.press("client-curves", "huge")
    assert lines_in(browser, "client-curves")[0] == a
    check_is_inert(browser)


def test_a_click_on_a_curve_chooses_it_and_the_page_says_who_is_left_out(browser, tmp_path):
    losses = {f"n{i:03}": 2 if i == 7 else 1 for i in range(100)}
    run = write_run(tmp_path / "run", [record(1, losses), record(2, losses)])
    open_saved(browser, tmp_path, "status", run)
    assert "Showing 40 clients" in browser.texts("#client-curves .note")[0]
    box = browser.value("document.querySelector('#client-curves svg').getBoundingClientRect()")
    place = {"x": box["right"] - 5, "y": box["top"] + 15, "button": "left", "clickCount": 1}
    for kind in ("mousePressed", "mouseReleased"):
        browser.devtools("Input.dispatchMouseEvent", type=kind, **place)
    browser.wait_for_text("#client-curves [aria-pressed=true]", "n007")
    check_is_inert(browser)


def test_a_run_without_figures_has_no_section_for_them(browser, tmp_path):
    run = write_run(tmp_path / "run", [record(1, {})])
    open_saved(browser, tmp_path, "status", run)
    browser.wait_for_text("#progress", "1 of 1")
    assert browser.value("document.querySelector('#client-curves').hidden")
    open_saved(browser, tmp_path, "compare", run)
    assert browser.texts("#figures .note") == ["No run has a loss or a metric yet."]
    check_is_inert(browser)


def test_a_comparison_is_one_file_in_which_markup_stays_text(browser, tmp_path):
    name = "<img src=x onerror=hacked=1>"
    write_losses(tmp_path / "plain", [4, 2, 3], attack="none")
    lines = [record(n, {"a": 5 - n}, {MARKUP: n}) for n in range(1, 5)]
    write_run(tmp_path / name, lines, attack=MARKUP)
    old = ROOT / "tests/fixtures/release-0.1.0"
    open_saved(browser, tmp_path, "compare", "plain", name, old, width=360)

    assert browser.texts("#figures .choices button")[:2] == ["plain", name]
    assert browser.texts("#settings tbody tr:first-child td") == [
        "attack",
        "none",
        MARKUP,
        "unknown",
    ]
    assert browser.texts("figcaption > bdi") == ["loss", "fit.step", MARKUP]
    assert [len(line) for line in lines_in(browser, "figures")] == [3, 4, 2]
    assert browser.texts("figure:first-child tbody td")[:3] == ["plain", "3 round 3", "2 round 2"]
    assert browser.texts("figure:first-child .good") == ["1"]
    assert browser.texts("figure:nth-child(2) th") == ["Run", "Final", "Lowest", "Highest"]
    colours = browser.value(
        "['.choices .swatch', 'figure:first-child polyline'].map((selector, isLine) =>"
        "[...document.querySelectorAll(selector)]"
        ".map(e => getComputedStyle(e)[isLine ? 'stroke' : 'backgroundColor']))"
    )
    assert colours[0] == colours[1]
    assert len(set(colours[0])) == 3
    browser.press("figures", "plain")
    assert browser.texts(".readout")[0] == "plainround 3 3"

    assert browser.value("performance.getEntriesByType('resource')") == []
    assert "default-src 'none'" in browser.value("document.querySelector('[http-equiv]').content")
    assert browser.value("[innerWidth, document.documentElement.scrollWidth]") == [360, 360]
    check_is_inert(browser)


def test_a_sound_run_stays_readable_among_runs_that_diverged(browser, tmp_path):
    write_losses(tmp_path / "sound", [3, 2, 1])
    write_losses(tmp_path / "wild", [1e28, 1e29, 1e30])
    open_saved(browser, tmp_path, "compare", "sound", "wild", "wild")
    sound, wild, _ = lines_in(browser, "figures")
    assert (height_of(sound) > 150, height_of(wild)) == (True, 0)
    assert "2 curves off the scale" in browser.texts("#figures svg")[0]
