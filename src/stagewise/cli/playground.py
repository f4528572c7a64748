"""`stagewise playground`."""

import argparse
import threading
import webbrowser

from stagewise.runtime.extras import require_extra


def run(arguments: argparse.Namespace) -> None:
    require_extra("The playground", "playground", "bokeh")
    from stagewise.playground.server import serve

    def announce(url: str) -> None:
        print(f"The playground is ready at {url} (Ctrl-C stops it).", flush=True)
        if not arguments.no_browser:  # in a thread, since a text browser returns only when it is closed
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    serve(arguments.port, announce)
