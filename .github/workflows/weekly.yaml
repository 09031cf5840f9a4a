name: weekly
on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:
permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        marker: [slow, wheels]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: ./.github/actions/prepare
      # The tests mount disks and start servers. With CI set, a missing tool fails and does not skip.
      - run: sudo env "PATH=$PATH" CI=true scripts/test -m ${{ matrix.marker }} -q --durations=5

  facts:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      - run: scripts/install
      - run: .venv/bin/python -m tools.check_facts
