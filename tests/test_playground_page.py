"""`stagewise playground` as a real process, and its page in a browser."""

import contextlib
import http.client
import os
import re
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

from stagewise.playground.controls import label
from stagewise.playground.presets import PRESETS
from stagewise.playground.script import script
from stagewise.playground.settings import VALUES, adjusted, available

COMMAND = [sys.executable, "-m", "stagewise", "playground"]
CHARTS = ["fit_chart", "curves_chart", "residuals_chart", "learner_chart"]
START = PRESETS["start"].settings
expect.set_options(timeout=30_000)


class Server(NamedTuple):
    process: subprocess.Popen
    url: str
    port: int


@contextlib.contextmanager
def running(*flags, **environment):
    with subprocess.Popen(
        [*COMMAND, "--port", "0", *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        try:
            ready = re.search(r"ready at (http://127\.0\.0\.1:(\d+)/)", process.stdout.readline())
            assert ready, process.stderr.read()
            yield Server(process, ready[1], int(ready[2]))
        finally:
            process.kill()


def complaints_in(stderr):
    return [line for line in stderr.splitlines() if "compiling kernels" not in line]


@pytest.fixture(scope="module")
def server():
    # That variable would send a plain Bokeh server's pages to the CDN.
    with running("--no-browser", BOKEH_RESOURCES="cdn") as server:
        yield server
        server.process.kill()
        stderr = server.process.stderr.read()
    assert "Traceback" not in stderr and "Error" not in stderr, stderr


@contextlib.contextmanager
def opened(browser, url, width=1366):
    """A tab that must ask only its own server for anything, and log no error."""
    page = browser.new_page(viewport={"width": width, "height": 768})
    requests = []
    complaints = []
    page.route(lambda address: not address.startswith(url), lambda route: route.abort())
    page.on("request", lambda request: requests.append(request.url))
    page.on("websocket", lambda websocket: requests.append(websocket.url.replace("ws", "http", 1)))
    page.on("pageerror", lambda error: complaints.append(error.message))
    page.on(
        "console", lambda message: message.type in ("error", "warning") and complaints.append(message.text)
    )
    page.goto(url)
    expect_round(page, 1)
    yield page
    page.close()
    assert [request for request in requests if not request.startswith((url, "data:"))] == []
    assert complaints == []


@pytest.fixture
def page(browser, server):
    with opened(browser, server.url) as page:
        yield page


def expect_round(page, number):
    expect(page.locator(".narration div")).to_contain_text(f"Round {number:,} fitted")


def expect_settings(page, settings):
    expect(page.locator(".script div")).to_have_text(script(settings))


def open_preset(page, name):
    page.get_by_label("Lesson").select_option(label=PRESETS[name].title)
    expect(page.locator(".lesson div")).to_have_text(PRESETS[name].lesson)
    expect_settings(page, PRESETS[name].settings)
    expect_round(page, PRESETS[name].round_number)


def choose(page, name, value):
    page.locator(f".{name} select").select_option(label=label(name, value))


def button(page, text):
    return page.get_by_role("button", name=text, exact=True)


@contextlib.contextmanager
def repainting(page, chart):
    canvas = page.locator(f".{chart} canvas").first.element_handle()
    before = canvas.evaluate("canvas => canvas.toDataURL()")
    yield
    # The page's security policy forbids the `eval` that older Playwrights wait with.
    for _ in range(600):
        if canvas.evaluate("canvas => canvas.toDataURL()") != before:
            return
        page.wait_for_timeout(50)
    pytest.fail(f"The {chart} chart was not redrawn.")


def test_every_setting_changes_the_script_and_the_charts(page):
    changes = [  # a slider moves one place
        *{"rows": 200, "noise": 0.3, "outliers": 0.02, "weights": "right", "loss": "quantile"}.items(),
        *{"alpha": 0.75, "line_search": "learner", "n_estimators": 30, "learning_rate": 0.5}.items(),
        *{
            "max_depth": 3,
            "subsample": 0.9,
            "learner": "spline",
            "problem": "moons",
            "method": "newton",
        }.items(),
        *{"colsample": 0.5, "reg_lambda": 3, "reg_alpha": 0.1, "gamma": 0.1, "min_child_weight": 0.3}.items(),
    ]
    assert {name for name, _ in changes} == set(VALUES)
    settings = START
    for name, value in changes:
        with repainting(page, "curves_chart"):
            if isinstance(value, str):
                choose(page, name, value)
            else:
                key = "ArrowRight" if value > getattr(settings, name) else "ArrowLeft"
                page.locator(f".{name} [role=slider]").press(key)
            settings = adjusted(replace(settings, **{name: value}))
            expect_settings(page, settings)
        shown = page.locator("aside :is(.bk-Select, .bk-CategoricalSlider):visible")
        names = shown.evaluate_all("widgets => widgets.flatMap(widget => [...widget.classList])")
        assert set(names) & set(VALUES) == set(available(settings))

    expect(page.locator(".lesson div")).to_contain_text("You have changed")
    button(page, "Reset").click()
    expect_settings(page, START)
    expect(button(page, "Reset")).to_be_disabled()


def test_stepping_dragging_and_playing(page):
    expect(button(page, "Back")).to_be_disabled()
    for chart, text, number in zip(CHARTS, ["Next", "Next", "Back", "Next"], [2, 3, 2, 3], strict=True):
        with repainting(page, chart):
            button(page, text).click()
            expect_round(page, number)

    button(page, "Play").click()
    expect(page.locator(".narration div")).not_to_contain_text("Round 3 ")
    button(page, "Pause").click()
    expect(button(page, "Play")).to_be_visible()

    page.locator(".round [role=slider]").hover()
    page.mouse.down()
    page.mouse.move(1360, page.locator(".round").bounding_box()["y"], steps=10)
    expect_round(page, 50)  # while the button is still down
    page.mouse.up()
    expect(button(page, "Next")).to_be_disabled()

    variables = {}
    page.locator(".script div").click()
    page.context.grant_permissions(["clipboard-read"])
    page.keyboard.press("ControlOrMeta+c")
    exec(page.evaluate("navigator.clipboard.readText()"), variables)
    x, y = page.evaluate(
        """() => {
            const lines = Bokeh.documents[0].get_model_by_name("fit_chart").renderers.at(-1).data_source.data
            return [[...lines.xs.at(-1)], [...lines.ys.at(-1)]]
        }"""
    )
    assert np.allclose(y, variables["model"].predict(np.reshape(x, (-1, 1))))

    open_preset(page, "by_hand")
    with repainting(page, "curves_chart"):
        button(page, "Loss").click()
    button(page, "Play").click()
    expect_round(page, 3)
    expect(button(page, "Play")).to_be_visible()  # it stops at the end


def test_every_lesson_opens_and_fits_a_phone(browser, server):
    with opened(browser, server.url, width=380) as page:
        for name in reversed(PRESETS):
            open_preset(page, name)
            assert page.evaluate("document.documentElement.scrollWidth") == 380, name
        for chart in CHARTS:
            assert 300 < page.locator(f".{chart}").bounding_box()["width"] < 380
        page.get_by_role("link", name="The settings").click()
        expect(page.get_by_label("Problem")).to_be_in_viewport()


def test_a_conflict_replaces_the_charts_in_its_own_tab_only(browser, server, page):
    with opened(browser, server.url) as other_page:
        choose(page, "method", "real")
        expect(page.get_by_text("This AdaBoost votes between classes")).to_be_visible()
        expect(page.locator("canvas:visible")).to_have_count(0)
        expect(page.locator(".narration")).to_be_hidden()
        expect(page.locator(".script div")).not_to_contain_text("import")
        expect(button(page, "Play")).to_be_disabled()
        button(other_page, "Next").click()
        expect_round(other_page, 2)
        expect_settings(other_page, START)

    choose(page, "problem", "circles")
    expect_settings(page, replace(START, problem="circles", method="real"))
    expect(page.locator(".conflict")).to_be_hidden()
    expect(page.locator(".fit_chart canvas").first).to_be_visible()

    page.locator(".n_estimators [role=slider]").press("End")
    expect(page.locator(".script div")).to_contain_text("n_estimators=400")
    page.locator(".max_depth [role=slider]").press("End")
    expect(page.locator(".script div")).to_contain_text("n_estimators=200")
    expect(page.locator(".n_estimators .bk-slider-value")).to_have_text("200")
    expect(page.locator(".limit")).to_be_visible()


def test_it_answers_only_on_the_loopback_under_its_own_name(server):
    def status(path, **headers):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
            connection.request("GET", path, headers=headers)
            return connection.getresponse().status

    connections = psutil.Process(server.process.pid).net_connections()
    assert {connection.laddr for connection in connections} == {("127.0.0.1", server.port)}
    assert status("/", Host=f"localhost:{server.port}") == 200
    assert status("/", Host="elsewhere.test") == 404
    assert status("/", Host="127.0.0.1.elsewhere.test") == 404
    assert status("/ws", Origin="http://elsewhere.test", Upgrade="websocket", Connection="Upgrade") == 403


def test_it_opens_the_browser_and_ctrl_c_stops_it_during_play(browser):
    with running(BROWSER="echo") as server:
        assert server.process.stdout.readline().strip() == server.url
        page = browser.new_page()
        page.goto(server.url)
        button(page, "Play").click()
        expect(page.locator(".narration div")).not_to_contain_text("Round 1 ")
        server.process.send_signal(signal.SIGINT)
        _, stderr = server.process.communicate(timeout=60)
        page.close()
    assert (server.process.returncode, complaints_in(stderr)) == (130, ["stagewise: interrupted."])


def test_a_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = subprocess.run([*COMMAND, "--port", str(port)], capture_output=True, text=True, timeout=120)
    message = f"stagewise: error: Port {port} is in use. Choose another with --port, or --port 0 for any.\n"
    assert (result.returncode, result.stdout, result.stderr) == (1, "", message)


@pytest.mark.parametrize("port", ["-1", "65536", "http"])
def test_a_port_that_cannot_be(run, port):
    status, _, stderr = run("playground", "--port", port)
    assert status == 2
    assert "invalid port (0 to 65535)" in stderr


def test_the_missing_extra():
    program = (
        "import runpy, sys; sys.modules['bokeh'] = None; runpy.run_module('stagewise', run_name='__main__')"
    )
    command = [sys.executable, "-c", program, "playground", "--port", "0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    [message] = result.stderr.splitlines()
    assert result.returncode == 1
    assert "The playground needs bokeh" in message and "'.[playground]'" in message
