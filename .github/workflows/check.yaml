name: check
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
concurrency:
  group: check-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      - run: scripts/lint
      - run: scripts/docs

  test:
    strategy:
      fail-fast: false
      matrix:
        tests: [quick, rest]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: ./.github/actions/prepare
      # The tests mount disks and start servers. With CI set, a missing tool fails and does not skip.
      - run: sudo env "PATH=$PATH" CI=true scripts/test --${{ matrix.tests }} -q --durations=5
