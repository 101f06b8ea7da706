"""Measures how much scraping /metrics slows the rounds of a run with 1,000 clients.

The rounds cycle through the scrape rates. At one scrape a second, the cost is smaller than the
noise. So the cost is measured at a much higher rate, and divided by that rate. Exits 1 if the
result is 2% or more.
"""

import statistics
import sys
import threading
import time
import urllib.request

from launch import Run

CLIENTS, PROCESSES, WARM_UP, TURNS = 1000, 4, 5, 30
RATES = (0, 1, 50)  # Scrapes per second.
MAX_COST = 0.02


class Scraper(threading.Thread):
    def __init__(self, url: str) -> None:
        super().__init__(daemon=True)
        self.rate, self.scrapes = 0, 0
        self._url = url
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def run(self) -> None:
        # The scrapes that are due at each rate. They carry over to that rate's next turn.
        due = dict.fromkeys(RATES, 0.0)
        last = time.monotonic()
        while (rate := self.rate) >= 0:
            now = time.monotonic()
            due[rate], last = min(due[rate] + (now - last) * rate, 2), now
            if due[rate] >= 1:
                self._opener.open(self._url).read()
                due[rate] -= 1
                self.scrapes += 1
            time.sleep(0.01)


def main() -> int:
    seconds: dict[int, list[float]] = {rate: [] for rate in RATES}
    scrapes = dict.fromkeys(RATES, 0)
    with Run(f"--min-clients={CLIENTS}", "--evaluate-every=0", "--http=127.0.0.1:0") as run:
        share = CLIENTS // PROCESSES
        for first in range(0, CLIENTS, share):
            run.join(clients=share, first=first, size=10_000)
        scraper = Scraper(run.page() + "metrics")
        scraper.start()
        start = time.monotonic()
        for number, _ in enumerate(run.rounds(WARM_UP + TURNS * len(RATES)), 1):
            rate, now = scraper.rate, time.monotonic()
            if number > WARM_UP:
                seconds[rate].append(now - start)
                scrapes[rate] += scraper.scrapes
            start, scraper.scrapes = now, 0
            scraper.rate = RATES[number % len(RATES)] if number >= WARM_UP else 0
        scraper.rate = -1
        scraper.join()

    alone, cost = statistics.mean(seconds[0]), 0.0
    print(f"a round takes {alone:.3f} s with no scrapes")
    for rate in RATES[1:]:
        ratios = [a / b for a, b in zip(seconds[rate], seconds[0], strict=True)]
        ratio, error = statistics.mean(seconds[rate]) / alone, statistics.stdev(ratios) / TURNS**0.5
        reached = scrapes[rate] / sum(seconds[rate])
        print(
            f"{reached:.1f} a second: {ratio:.3f} times that, with a standard error of {error:.3f}"
        )
        cost = (ratio + 2 * error - 1) / reached
    met = cost < MAX_COST
    print(f"so one a second costs at most {cost:.2%}; target: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
