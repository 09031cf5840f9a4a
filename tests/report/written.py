"""Reads and runs a written report's commands with no browser, for a host that has none."""

import html
import os
import re
import subprocess


def commands_in(page, host):
    """Returns the run commands of a small report that are for `host`, such as this-host."""
    pattern = rf'<div class="run {host}">.*?<code>(.*?)</code>'
    texts = re.findall(pattern, page.read_text().replace("<wbr>", ""), re.DOTALL)
    return list(map(html.unescape, texts))


def paste_into_a_terminal(line):
    """Runs a line in a shell whose input is a terminal. Returns its exit code and its output."""
    keyboard, terminal = os.openpty()
    try:
        ran = subprocess.run(
            ["sh", "-c", line], stdin=terminal, capture_output=True, text=True, timeout=120
        )
    finally:
        os.close(keyboard)
        os.close(terminal)
    return ran.returncode, ran.stdout + ran.stderr
