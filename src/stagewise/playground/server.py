"""Serves the page with Bokeh's server, to this machine only."""

import asyncio
import errno
import gc
import itertools
import socket
from collections.abc import Callable
from dataclasses import replace

from bokeh.application import Application
from bokeh.application.handlers import FunctionHandler
from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from bokeh.settings import settings as bokeh_settings
from tornado.httpserver import HTTPServer
from tornado.ioloop import IOLoop
from tornado.netutil import bind_sockets
from tornado.routing import HostMatches, Rule, RuleRouter

from stagewise.playground.fit import fit
from stagewise.playground.page import Page
from stagewise.playground.panels import round_panels
from stagewise.playground.script import script
from stagewise.playground.settings import VALUES, Settings, adjusted, conflict

_ADDRESS = "127.0.0.1"


def serve(port: int, on_ready: Callable[[str], None]) -> None:
    """Serve until interrupted. `on_ready` gets the page's URL. Port 0 means any free one."""
    try:
        sockets = bind_sockets(port, _ADDRESS)  # first, so that a port in use is reported at once
    except OSError as error:
        reason = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be opened ({error.strerror})"
        raise OSError(f"Port {port} {reason}. Choose another with --port, or --port 0 for any.") from error
    warm_up()
    gc.freeze()  # a full collection would otherwise search all of Numba's objects, and stall a redraw
    asyncio.run(_serve(sockets, on_ready))


def warm_up() -> None:
    """Compile or load every kernel that the page can need, so that no change has to wait for one."""
    choices = itertools.product(("cosine", "moons"), VALUES["method"], VALUES["loss"], VALUES["learner"])
    by_script: dict[str, Settings] = {}  # many choices come to the same fit
    two_rounds = Settings(n_estimators=2, weights="right", subsample=0.5, colsample=0.5)
    for problem, method, loss, learner in choices:
        settings = adjusted(replace(two_rounds, problem=problem, method=method, loss=loss, learner=learner))
        if not conflict(settings):
            by_script[script(settings)] = settings
    for settings in by_script.values():
        round_panels(fit(settings), 1)


async def _serve(sockets: list[socket.socket], on_ready: Callable[[str], None]) -> None:
    port = sockets[0].getsockname()[1]
    bokeh_settings.resources = "server"  # even if the environment asks Bokeh for its CDN
    application = BokehTornado(
        {"/": Application(FunctionHandler(Page))},
        extra_websocket_origins=[f"{_ADDRESS}:{port}", f"localhost:{port}"],
    )
    # A web site can point its own name at this address. Its requests then carry that name as their Host.
    http_server = HTTPServer(RuleRouter([Rule(HostMatches(r"(127\.0\.0\.1|localhost)"), application)]))
    http_server.add_sockets(sockets)
    BaseServer(IOLoop.current(), application, http_server).start()
    on_ready(f"http://{_ADDRESS}:{port}/")
    await asyncio.Event().wait()
