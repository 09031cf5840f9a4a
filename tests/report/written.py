"""Reads a written report with no browser, for a host that has none."""

import html
import re


def commands_in(page, host):
    """Returns the run commands of a small report that are for `host`, such as this-host."""
    pattern = rf'<div class="run {host}">.*?<code>(.*?)</code>'
    return [html.unescape(text) for text in re.findall(pattern, page.read_text(), re.DOTALL)]
