"""`stagewise playground`: a local page that shows boosting round by round.

`Settings` become a Python script (`script.py`), which `fit.py` runs. `panels.py` and `narration.py` say what
a round shows, in plain NumPy and text. Only `charts`, `controls`, `page` and `server` need Bokeh.
"""
