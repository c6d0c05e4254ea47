import re

import graph_builder

project = "graph_builder"
release = graph_builder.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc"]
exclude_patterns = ["_build"]
default_role = "literal"
myst_heading_anchors = 3

nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 300
nb_merge_streams = True
nb_output_stderr = "remove"

autodoc_member_order = "bysource"
autodoc_typehints = "none"

html_theme = "furo"
html_title = project
html_show_copyright = False


def separate_plurals(app, what, name, obj, options, lines):
    """Docstrings write "`Dim`s", and reStructuredText wants a break before the "s"."""
    lines[:] = [re.sub(r"(`\w+`)s\b", r"\1\\ s", line) for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", separate_plurals)
