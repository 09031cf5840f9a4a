# Each week: upgrades the lock, builds and certifies on a GPU, and opens a pull request.
# The lock moves only as far as the matrix allows. The request's text lists what lies beyond.
# The repository must allow Actions to create pull requests.
name: upgrade images
on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:
concurrency: upgrade-images
permissions:
  contents: write
  pull-requests: write
env:
  IMAGESMITH: ./tools/imagesmith # anything that pip installs imagesmith from
  BRANCH: imagesmith/upgrade
jobs:
  upgrade:
    runs-on: [self-hosted, linux, sm80] # for more kinds of GPU, add --on to `build`
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
      - run: uv tool install "$IMAGESMITH"
      - id: lock
        run: |
          imagesmith lock --upgrade
          if [ -n "$(git status --porcelain imagesmith.lock)" ]; then
            echo changed=true >>"$GITHUB_OUTPUT"
          fi
      - name: Build and certify
        if: steps.lock.outputs.changed
        run: imagesmith build --locked --require-certified >"$RUNNER_TEMP/results.txt"
      - name: Open a pull request
        if: steps.lock.outputs.changed
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          {
            printf 'Certified with the new lock:\n~~~\n'
            sed '/^$/q' "$RUNNER_TEMP/results.txt"
            printf '~~~\nNewer still:\n~~~\n'
            imagesmith outdated || true
            printf '~~~\n'
          } >"$RUNNER_TEMP/body.md"
          git switch -C "$BRANCH"
          git add imagesmith.lock
          git -c user.name=imagesmith -c user.email=imagesmith@example.com commit -m "Upgrade the images' lock"
          git push --force origin "$BRANCH"
          if [ -z "$(gh pr list --head "$BRANCH" --json number --jq '.[].number')" ]; then
            gh pr create --head "$BRANCH" --title "Upgrade the images' lock" --body-file "$RUNNER_TEMP/body.md"
          else
            gh pr edit "$BRANCH" --body-file "$RUNNER_TEMP/body.md"
          fi
