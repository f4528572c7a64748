"""The page in one browser tab: its widgets, its fit, and what happens when a widget changes."""

import html
from typing import Any

import jinja2
from bokeh.document import Document
from bokeh.models import Button, Div, RadioButtonGroup, Select, Slider

from stagewise.playground.charts import Chart
from stagewise.playground.controls import Controls
from stagewise.playground.fit import Fit, fit
from stagewise.playground.narration import narrate
from stagewise.playground.panels import curves_panel, round_panels
from stagewise.playground.presets import PRESETS
from stagewise.playground.settings import VALUES, Settings, adjusted, conflict, max_rounds

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("stagewise.playground"))
_FIRST_PRESET = "start"
_CURVES = ["Loss", "Error rate"]
_PLAY_MILLISECONDS = 450
_REFRESH_DELAY_MILLISECONDS = 10


class Page:
    """The widgets hold the state. Every change leads to `_refresh`, which makes the page agree with them."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._fit: Fit | None = None  # None while the settings conflict
        self._is_refresh_due = False
        self._player: Any = None  # Bokeh's periodic callback, during play

        self._preset = Select(name="preset", title="Lesson", options=_preset_menu(), value=_FIRST_PRESET)
        self._preset.update(sizing_mode="stretch_width", margin=0)
        self._reset = Button(name="reset", label="Reset", margin=0)
        self._controls = Controls(PRESETS[_FIRST_PRESET].settings)
        self._back = Button(name="back", label="Back", margin=0)
        self._play = Button(name="play", label="Play", button_type="primary", width=72, margin=0)
        self._next = Button(name="next", label="Next", margin=0)
        self._round = Slider(name="round", title="Round", start=1, end=2, value=1, format="0,0")
        self._round.update(sizing_mode="stretch_width", margin=0, bar_color="#9fc3e2")
        self._curve = RadioButtonGroup(name="curve", labels=_CURVES, active=0, margin=0)
        self._lesson = _text("lesson")
        self._limit = _text("limit")
        self._limit.text = "That is the most rounds that these settings can fit quickly."
        self._narration = _text("narration")
        self._conflict = _text("conflict")
        self._script = _text("script")
        self._charts = {name: Chart(name) for name in ("residuals_chart", "learner_chart", "fit_chart")}
        self._charts["curves_chart"] = Chart("curves_chart", counts_rounds=True)

        self._open_preset()
        self._connect()  # first, since Bokeh 3.9 subscribes to a button's clicks only when it is added
        self._add_to_document()

    def _add_to_document(self) -> None:
        """The template places each model by its name, and CSS lays them out."""
        roots = [self._preset, self._reset, self._lesson, *self._controls.widgets.values(), self._limit]
        roots += [self._back, self._play, self._next, self._round, self._curve]
        roots += [self._narration, self._conflict, self._script]
        for chart in self._charts.values():
            roots += [chart.caption, chart.figure]
        for root in roots:
            root.css_classes = [root.name]
            self._document.add_root(root)
        self._document.title = "stagewise playground"
        self._document.template = _TEMPLATES.get_template("page.html")

    def _connect(self) -> None:
        for widget in (*self._controls.widgets.values(), self._round):
            widget.on_change("value", lambda attr, old, new: self._request_refresh())
        self._curve.on_change("active", lambda attr, old, new: self._request_refresh())
        self._preset.on_change("value", lambda attr, old, new: self._open_preset())
        self._reset.on_click(self._open_preset)
        self._back.on_click(lambda: self._step(-1))
        self._next.on_click(lambda: self._step(1))
        self._play.on_click(lambda: self._pause() if self._player else self._start_playing())

    def _request_refresh(self) -> None:
        """A drag sends changes faster than they can be fitted. Those that arrive meanwhile share one fit."""
        if not self._is_refresh_due:
            self._is_refresh_due = True
            self._document.add_timeout_callback(self._refresh, _REFRESH_DELAY_MILLISECONDS)

    def _open_preset(self) -> None:
        preset = PRESETS[self._preset.value]
        self._is_refresh_due = True  # so that these changes ask for no other
        self._pause()
        self._controls.show(preset.settings)
        self._curve.active = int(preset.shows_error_rate)
        self._refresh(preset.round_number)

    def _refresh(self, round_number: int | None = None) -> None:
        self._document.hold("combine")  # so that the browser is not drawing while this is still fitting
        try:
            settings = adjusted(self._controls.read())
            self._show_settings(settings)
            if reason := conflict(settings):
                self._show_conflict(reason)
            else:
                self._show_fit(settings, round_number)
        except ValueError as error:  # the library refuses a fit with a sentence that says why
            self._show_conflict(str(error))
        finally:
            self._document.unhold()
            self._is_refresh_due = False

    def _show_settings(self, settings: Settings) -> None:
        self._controls.show(settings)
        preset = PRESETS[self._preset.value]
        is_changed = settings != preset.settings
        self._reset.disabled = not is_changed
        remark = " <i>You have changed this lesson's settings.</i>" if is_changed else ""
        self._lesson.text = html.escape(preset.lesson) + remark
        self._limit.visible = settings.n_estimators == max_rounds(settings) < max(VALUES["n_estimators"])

    def _show_conflict(self, reason: str) -> None:
        self._fit = None
        self._pause()
        self._set_fit_visible(False)
        self._conflict.text = html.escape(reason)
        self._script.text = "These settings have no model to fit."
        for widget in (self._back, self._play, self._next, self._round):
            widget.disabled = True

    def _show_fit(self, settings: Settings, round_number: int | None) -> None:
        # Someone who is looking at the final model wants the final model of the new settings too.
        was_at_end = self._fit is not None and self._round.value >= self._fit.n_rounds
        if self._fit is None or self._fit.settings != settings:
            self._fit = fit(settings)
        last_round = self._fit.n_rounds
        if round_number is None:
            round_number = last_round if was_at_end else min(round(self._round.value), last_round)

        self._set_fit_visible(True)
        self._curve.visible = self._fit.error_rate is not None
        # In this order, or the browser would clip the old value to the new end, and send that back.
        self._round.value = round_number
        self._round.end = max(last_round, 2)  # a slider's ends must differ
        self._round.disabled = last_round == 1
        self._play.disabled = last_round == 1
        self._back.disabled = round_number == 1
        self._next.disabled = round_number == last_round
        shows_error_rate = _CURVES[self._curve.active or 0] == "Error rate"
        panels = [
            *round_panels(self._fit, round_number),
            curves_panel(self._fit, round_number, shows_error_rate),
        ]
        for chart, panel in zip(self._charts.values(), panels, strict=True):
            chart.draw(panel)
        self._script.text = html.escape(self._fit.script)
        self._narration.text = html.escape(narrate(self._fit, round_number))

    def _set_fit_visible(self, is_visible: bool) -> None:
        self._conflict.visible = not is_visible
        self._narration.visible = is_visible
        self._curve.visible = is_visible
        for chart in self._charts.values():
            chart.set_visible(is_visible)

    def _step(self, rounds: int) -> None:
        self._pause()
        self._round.value = min(max(1, self._round.value + rounds), self._round.end)

    def _start_playing(self) -> None:
        if self._fit is None:
            return
        if self._round.value >= self._fit.n_rounds:
            self._round.value = 1
        self._play.label = "Pause"
        self._player = self._document.add_periodic_callback(self._advance, _PLAY_MILLISECONDS)

    def _advance(self) -> None:
        """Later rounds change less, so play speeds up: 1,000 rounds take about 25 seconds."""
        if self._fit is None:
            return
        stride = max(1, self._round.value // 8)
        self._round.value = min(self._round.value + stride, self._fit.n_rounds)
        if self._round.value == self._fit.n_rounds:
            self._pause()

    def _pause(self) -> None:
        if self._player:
            self._document.remove_periodic_callback(self._player)
        self._player = None
        self._play.label = "Play"


def _preset_menu() -> dict[str, list[tuple[str, str]]]:
    menu: dict[str, list[tuple[str, str]]] = {}
    for name, preset in PRESETS.items():
        menu.setdefault(preset.section, []).append((name, preset.title))
    return menu


def _text(name: str) -> Div:
    return Div(name=name, sizing_mode="stretch_width", margin=0)
