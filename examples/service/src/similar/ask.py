"""Asks the running service one question, and fails unless the answer is right."""

import json
from urllib.request import urlopen

with urlopen("http://127.0.0.1:8000", b"[[1, 0], [0, 1], [1, 0.1]]") as reply:
    answer = json.load(reply)
print(answer)
assert answer["pair"] == [0, 2]
