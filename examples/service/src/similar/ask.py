"""Asks the running service one question, and fails unless the answer is right."""

import json
from urllib.request import urlopen

sentences = ["A cat sleeps on the sofa.", "Prices rose in March.", "The kitten is taking a nap."]
with urlopen("http://127.0.0.1:8000", json.dumps(sentences).encode(), timeout=20) as reply:
    answer = json.load(reply)
print(answer)
assert answer["pair"] == [0, 2]
