name: Prepare for the tests
description: Frees disk space, and installs Python and the servers that the tests start.
runs:
  using: composite
  steps:
    - name: Make room for the frameworks and the images
      shell: bash
      run: sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift
    - uses: actions/setup-python@v6
      with: {python-version: "3.11"}
    - shell: bash
      run: sudo .ci/install-servers
