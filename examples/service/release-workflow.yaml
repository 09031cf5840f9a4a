# Releases the service when a tag such as v0.2.0 is pushed. Copy it to .github/workflows/.
# The runner needs Docker and a GPU, and jq, cosign and grype for the last step.
name: release
on:
  push:
    tags: ["v*"]
concurrency: release
permissions:
  contents: read
env:
  IMAGESMITH: ./tools/imagesmith # anything that pip installs imagesmith from
  REGISTRY: registry.example.com

jobs:
  release:
    runs-on: {group: gpu}
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0} # a version that comes from git needs the tags
      - uses: astral-sh/setup-uv@v6
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ secrets.REGISTRY_USER }}
          password: ${{ secrets.REGISTRY_PASSWORD }}
      - run: uv tool install "$IMAGESMITH"
      - run: imagesmith build --locked --require-certified
      - run: imagesmith publish --to "$REGISTRY/similar" --key env://SIGNING_KEY --json >"$RUNNER_TEMP/published.json"
        env:
          SIGNING_KEY: ${{ secrets.SIGNING_KEY }}
      - name: Scan the signed SBOM of each image
        shell: bash
        working-directory: ${{ runner.temp }}
        env:
          PUBLIC_KEY: ${{ vars.PUBLIC_KEY }}
        run: |
          echo '{"mediaType":"application/vnd.dev.sigstore.trustedroot+json;version=0.1"}' >root.json
          for image in $(jq -r '.published[].reference' published.json | sort -u); do
            cosign verify-attestation --key env://PUBLIC_KEY --type cyclonedx \
              --insecure-ignore-tlog=true --offline --trusted-root root.json "$image" |
              jq -s '.[0].payload | @base64d | fromjson | .predicate' >sbom.json
            grype sbom:sbom.json --only-fixed --fail-on high
          done
