"""The time from a change on the playground's page to the end of its redraw, in headless Chromium.

python benchmarks/playground.py [REPEATS]

The browser does the timing: from the input event to the frame after the last stroke on any chart.
"""

import re
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace

from playwright.sync_api import Page, expect, sync_playwright

from stagewise.playground.controls import label
from stagewise.playground.presets import PRESETS
from stagewise.playground.script import script
from stagewise.playground.settings import Settings, adjusted, available

REPEATS = int(sys.argv[1]) if len(sys.argv) > 1 else 5
STOPWATCH = """
Object.assign(window, {changedAt: 0, drawnAt: 0, isDrawing: false})
for (const kind of ["change", "keydown", "mousedown"]) {
    addEventListener(kind, () => { window.changedAt = performance.now() }, true)
}
const attachShadow = Element.prototype.attachShadow
Element.prototype.attachShadow = function (options) {  // a change event does not leave its shadow root
    const root = attachShadow.call(this, options)
    root.addEventListener("change", () => { window.changedAt = performance.now() }, true)
    return root
}
const stroke = CanvasRenderingContext2D.prototype.stroke
CanvasRenderingContext2D.prototype.stroke = function (...path) {
    if (!window.isDrawing) {
        window.isDrawing = true
        requestAnimationFrame(() => setTimeout(() => {
            window.isDrawing = false
            window.drawnAt = performance.now()
        }))
    }
    stroke.apply(this, path)
}
"""
HAS_SETTLED = "() => !isDrawing && drawnAt > changedAt && performance.now() > drawnAt + 200"

# For each bound in `max_rounds`, the slowest settings under it. `adjusted` lowers the rounds to that bound.
LONGEST = Settings(n_estimators=1000, weights="right", outliers=0.1, subsample=0.9)
CLASSES = replace(LONGEST, loss="exponential")
SLOWEST = {
    "cosine, Newton trees": replace(LONGEST, method="newton"),
    "cosine, squared error": LONGEST,
    "cosine, 100 rows, quantile": replace(LONGEST, rows=100, loss="quantile", method="newton"),
    "cosine, 1,000 rows, Huber": replace(LONGEST, rows=1000, loss="huber"),
    "cosine, 1,000 rows, depth 6": replace(LONGEST, rows=1000, loss="huber", max_depth=6),
    "cosine, line search": replace(LONGEST, rows=500, loss="quantile", line_search="learner", max_depth=6),
    "cosine, AdaBoost.R2": replace(LONGEST, rows=1000, method="r2", max_depth=6),
    "moons, 1,000 rows": replace(CLASSES, problem="moons", rows=1000, method="newton"),
    "moons, separable, line search": Settings(
        problem="moons",
        rows=500,
        noise=0,
        line_search="learner",
        n_estimators=1000,
        learning_rate=1,
        max_depth=6,
    ),
    "moons, sampled splines": replace(CLASSES, problem="moons", rows=1000, learner="spline"),
    "diabetes, splines": replace(LONGEST, problem="diabetes", loss="quantile", learner="spline", subsample=1),
    "sphere, splines": replace(CLASSES, problem="sphere", learner="spline", subsample=1),
    "sphere, sampled splines": replace(CLASSES, problem="sphere", learner="spline"),
    "sphere, stumps": replace(CLASSES, problem="sphere", method="newton", max_depth=1),
    "sphere, depth 3": replace(CLASSES, problem="sphere", method="newton"),
    "sphere, depth 6": replace(CLASSES, problem="sphere", method="newton", max_depth=6),
}


def milliseconds_to_redraw(page: Page) -> float:
    page.wait_for_function(HAS_SETTLED, polling=50)
    return page.evaluate("drawnAt - changedAt")


def choose(page: Page, name: str, text: str) -> float:
    page.locator(f".{name} select").select_option(label=text)
    return milliseconds_to_redraw(page)


def slide(page: Page, name: str, key: str) -> float:
    page.locator(f".{name} [role=slider]").press(key)
    return milliseconds_to_redraw(page)


def click(page: Page, name: str, text: str) -> float:
    page.locator(f".{name}").get_by_text(text).click()
    return milliseconds_to_redraw(page)


def nudges(page: Page, name: str) -> list[float]:
    """Of a slider, one place down and then back, in turn."""
    return [slide(page, name, "ArrowRight" if turn % 2 else "ArrowLeft") for turn in range(REPEATS)]


def by_control(page: Page) -> Iterator[tuple[str, list[float]]]:
    yield "a lesson", [choose(page, "preset", preset.title) for preset in reversed(PRESETS.values())]
    problems = ["moons", "sphere", "diabetes", "ten_points", "signs", "cosine"]
    yield "the problem", [choose(page, "problem", label("problem", problem)) for problem in problems]
    methods = ["newton", "r2", "friedman"] * 2
    yield "the method", [choose(page, "method", label("method", method)) for method in methods]
    yield "a slider for the data", nudges(page, "noise")
    yield "a slider for the model", nudges(page, "learning_rate")
    yield "Next", [click(page, "next", "Next") for _ in range(REPEATS)]
    choose(page, "preset", PRESETS["too_many_rounds"].title)
    yield "the round, of 1,000", nudges(page, "round")
    choose(page, "preset", PRESETS["wrong_labels"].title)
    yield "the round, on 2,000 rows", nudges(page, "round")
    yield "the curve", [click(page, "curve", text) for text in ["Loss", "Error rate"] * 2]


def set_up(page: Page, settings: Settings) -> None:
    """With as many rounds as these settings allow, and showing the last."""
    page.reload()
    one_round = replace(settings, n_estimators=1)
    for name, values in available(one_round).items():
        value = getattr(one_round, name)
        if isinstance(value, str):
            page.locator(f".{name} select").select_option(label=label(name, value))
        elif value != getattr(PRESETS["start"].settings, name):
            for key in ["Home"] + ["ArrowRight"] * values.index(value):
                page.locator(f".{name} [role=slider]:visible").press(key)
    expect(page.locator(".script div")).to_have_text(script(one_round))
    page.locator(".n_estimators [role=slider]").press("End")
    expect(page.locator(".script div")).to_have_text(script(settings))
    expect(page.locator(".next button")).to_be_disabled()
    milliseconds_to_redraw(page)


def by_settings(page: Page) -> Iterator[tuple[str, list[float]]]:
    for name, settings in SLOWEST.items():
        settings = adjusted(settings)
        set_up(page, settings)
        yield f"{name}, {settings.n_estimators:,} rounds", nudges(page, "learning_rate")


def main() -> None:
    command = [sys.executable, "-m", "stagewise", "playground", "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as driver:
        try:
            [url] = re.findall(r"http://\S+", server.stdout.readline())
            browser = driver.chromium.launch(
                executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
            )
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            page.add_init_script(STOPWATCH)
            page.goto(url)
            page.wait_for_function(HAS_SETTLED)
            for heading, timings in (("A change of", by_control), ("The slowest settings", by_settings)):
                print(f"\n| {heading} | Median, ms | Worst, ms |\n|---|---|---|")
                for name, times in timings(page):
                    print(f"| {name} | {statistics.median(times):.0f} | {max(times):.0f} |", flush=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
