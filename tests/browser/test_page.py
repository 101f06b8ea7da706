import json

from harness import ROOT, STEERED, Constant, fedagg, floats

MARKUP = "</script><img src=x onerror=window.hacked=1><!--"
NAMES = "#fleet tbody td:first-child"
LANES = "#timeline .lane > bdi"


class Reporting(Constant):
    def evaluate(self, parameters, config):
        return 1 / config["server_round"], 1, {MARKUP: 0.5, "__proto__": 1.0}


def serve_with_trouble(federation):
    """Runs two of three rounds, with a broken client and an attacker whose texts are all HTML."""
    server = federation.serve(
        *STEERED,
        "--rounds=3",
        "--min-clients=6",
        "--rule=multi-krum",
        "--byzantine=1",
        "--backend=cpu",
    )
    for cores, name in enumerate(("a", "b", "c", "__proto__")):
        federation.flower(server, Reporting(name, [floats(cores)], cpu_cores=cores * 4))
    federation.flower(server, Reporting(MARKUP, [floats(99)], gpu_name=MARKUP, cpu_cores=b"\xff"))
    federation.flower(server, Reporting("broken", [floats(float("nan"))]))
    server.ctl("train", "--rounds=2")
    return server


def check_trouble(browser):
    assert browser.texts("#trouble tbody td:first-child") == [MARKUP, "broken"]
    assert "NaN" in browser.texts("#trouble td.prose")[1]
    assert set(browser.texts("figcaption bdi")) == {"loss", MARKUP, "__proto__"}
    browser.wait_for_text("#timeline", "excluded · score 1")
    assert browser.texts(LANES)[:2] == ["broken", MARKUP]
    assert set(browser.texts(NAMES)) == {"a", "b", "c", "__proto__", MARKUP, "broken"}
    assert "chosen with --backend" in browser.texts("#facts")[0]
    assert browser.value("[window.hacked, document.images.length]") == [None, 0]
    assert browser.console_errors() == []


def test_it_follows_a_run_to_its_end_and_markup_stays_text(federation, browser):
    server = serve_with_trouble(federation)
    browser.open(server.url)
    browser.wait_for_text("#progress", "2 of 3 rounds done")
    assert "a command" in browser.texts("#waiting")[0]
    check_trouble(browser)
    loaded = browser.value("performance.getEntriesByType('resource').map(entry => entry.name)")
    assert {url.startswith(server.url + "api/") for url in loaded} == {True}

    browser.press("round-bars", "1")
    browser.wait_for_text("#attempt-title", "Round 1:")
    server.ctl("train")
    browser.wait_for_text("#progress", "3 of 3 rounds done")
    assert browser.value("document.querySelector('polyline').points.length") == 3
    assert browser.texts("#attempt-title")[0].startswith("Round 1:")
    browser.press("rounds", "Latest")
    browser.wait_for_text("#attempt-title", "Round 3:")


def test_a_saved_page_is_the_same_view_in_one_file_and_fits_a_phone(federation, browser, tmp_path):
    server = serve_with_trouble(federation)
    server.ctl("stop")
    assert fedagg("status", server.path, "--html", "--out", tmp_path / "run.html").returncode == 0
    browser.open((tmp_path / "run.html").as_uri(), width=360)
    browser.wait_for_text("#state", "stopped")
    check_trouble(browser)
    assert browser.value("performance.getEntriesByType('resource')") == []
    assert browser.value("[innerWidth, document.documentElement.scrollWidth]") == [360, 360]


def test_it_shows_who_holds_up_a_round_and_when_the_server_is_lost(federation, browser):
    server = federation.serve("--http=127.0.0.1:0")
    browser.open(server.url)
    browser.wait_for_text("#waiting", "0 of 2 connected")
    federation.swarm(server, prefix="quick")
    federation.swarm(server, prefix="slow", milliseconds=1_000_000)
    browser.wait_for_text("#waiting", "fit from slow0")
    browser.wait_for_text("#timeline .lane:nth-child(2)", "slow0fit for")
    assert browser.console_errors() == []
    server.kill()
    browser.wait_for_text("#notice", "does not answer")
    assert browser.texts(NAMES) == ["quick0", "slow0"]


def test_a_fleet_of_a_thousand_sorts_filters_and_unfolds(federation, browser):
    server = federation.serve(*STEERED, "--min-clients=1000", "--evaluate-every=0")
    federation.swarm(server, clients=999)
    federation.flower(server, Constant("n999", [floats(1, 2, 3, 4)], cpu_cores=4096))
    server.ctl("train", "--rounds=1")
    browser.open(server.url)
    browser.wait_for_text("#fleet .more", "20 of 1,000")
    assert browser.texts(NAMES) == [f"n{i}" for i in range(20)]
    browser.press("fleet", "Cores")
    assert browser.texts(NAMES)[0] == "n999"
    for _ in range(3):
        browser.press("fleet", "show more")
    browser.press("fleet", "Cores")
    assert (len(browser.texts(NAMES)), browser.texts(NAMES)[-1]) == (1000, "n999")
    browser.type("search", "N77")
    assert len(browser.texts(NAMES)) == 11
    browser.wait_for_text("#timeline-more", "1,000")
    browser.press("rounds", "Show all")
    browser.wait_for_text("#timeline-more", "fewer")
    assert len(browser.texts(LANES)) == 1000
    assert browser.console_errors() == []


def test_folders_of_format_version_one_draw(browser, tmp_path):
    for name in ("checkpoint-v1", "release-0.1.0", "run-v1"):
        folder = ROOT / "tests/fixtures" / name
        (page := tmp_path / f"{name}.html").write_text(fedagg("status", folder, "--html").stdout)
        browser.open(page.as_uri())
        browser.press("round-bars", "1")
        first = json.loads((folder / "rounds.jsonl").read_text().splitlines()[0])
        browser.wait_for_text("#attempt-title", "Round 1:")
        assert sorted(browser.texts(LANES)) == first["selected"]
        assert browser.console_errors() == []


class Diverging(Constant):
    def evaluate(self, parameters, config):
        return float("nan") if config["server_round"] == 2 else 1.0, 1, {"accuracy": 0.9}


def test_after_the_run_it_says_what_is_wrong_and_who_was_left_out(federation, browser, tmp_path):
    sites = [("big", 99, 8), ("small", 1, 4), ("weak", 1, 1)]
    clients = [Diverging(name, [floats(1)], count, cpu_cores=cores) for name, count, cores in sites]
    flags = ["--require=cpu_cores >= 2", "--class=large=cpu_cores >= 8", "--optimizer=fedadam"]
    server = federation.run(clients, "--rounds=2", *flags)
    assert fedagg("status", server.path, "--html", "--out", tmp_path / "run.html").returncode == 0
    browser.open((tmp_path / "run.html").as_uri())
    browser.wait_for_text("#warnings", "every evaluation of the model of round 2 failed")
    assert "big had 99% of the weight" in browser.texts("#warnings")[0]
    assert browser.value("document.querySelector('#state').className") == "pill warn"
    assert "fedavg, then fedadam" in browser.texts("#facts")[0]
    big, _, weak = browser.texts("#fleet tbody tr")
    assert "large" in big
    assert "99%" in big
    assert "cpu_cores >= 2 is false (cpu_cores is 1)" in weak
    assert browser.console_errors() == []


def test_asynchronous_rounds_show_staleness_and_the_clients_at_work(
    federation, browser, start_from_zeros
):
    flags = ["--http=127.0.0.1:0", "--concurrency=3", "--clients-per-round=2", "--min-clients=3"]
    server = federation.serve(*flags, *start_from_zeros())
    first, second, slow = (federation.peer(server).introduce(name) for name in ("a", "b", "slow"))
    first.fit(floats(1))
    second.fit(floats(1))
    first.expect("fit")
    slow.fit(floats(1))
    browser.open(server.url)
    browser.wait_for_text("#timeline", "staleness 1")
    browser.wait_for_text("#waiting", "it has 1 of 2; 2 clients at work")
    assert set(browser.texts(LANES)) == {"a", "b", "slow"}
    assert browser.console_errors() == []
