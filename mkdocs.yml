site_name: imagesmith
site_description: Build CUDA container images, and prove on a GPU that they work
use_directory_urls: false # so that the site also opens from a folder
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false # it would come from another host
  navigation_depth: 2
extra_css: [tables.css]
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How to:
      - Check an image that you have: how-to/check-an-image.md
      - Build your project: how-to/build-your-project.md
      - Share and pick known-good images: how-to/pick-an-image.md
      - Find the cause of an error: how-to/explain-an-error.md
      - Use it in CI: how-to/ci.md
      - Make a release: how-to/make-a-release.md
      - Test and deploy on a cluster: how-to/clusters.md
      - Work with no network: how-to/air-gaps.md
  - Background:
      - How the proof works, and a glossary: proof.md
      - Compared with other tools: comparison.md
  - Reference:
      - Commands: reference/commands.md
      - All flags: reference/flags.md
      - The matrix: reference/matrix.md
      - All keys of a matrix: reference/matrix-keys.md
      - Projects and Dockerfiles: reference/projects.md
      - conda and pixi: reference/conda.md
      - Extensions and checks of your own: reference/own-stack.md
      - Frameworks: reference/frameworks.md
      - Libraries: reference/libraries.md
      - Releases that run on your GPUs: reference/releases.md
      - Building: reference/building.md
      - Models: reference/models.md
      - Pushing: reference/pushing.md
      - Your own tags, and labels: reference/tags.md
      - Jetson and Grace: reference/arm.md
      - Scanning: reference/scanning.md
      - Certifying: reference/certifying.md
      - Workloads: reference/workloads.md
      - Environments: reference/environments.md
      - GPUs and drivers: reference/gpus.md
      - Testing on other hosts: reference/fleets.md
      - Auditing a fleet: reference/audits.md
      - Upgrading: reference/upgrading.md
      - Diagnosing: reference/diagnosing.md
      - Publishing: reference/publishing.md
      - Picking: reference/picking.md
      - Mixed clusters: reference/placements.md
      - Admission policy: reference/policy.md
      - Faults and limits: reference/faults.md
      - Compatibility data: reference/compatibility-data.md
      - Versions and causes: reference/tables.md
      - Python API: reference/api.md
      - Plugins: reference/plugins.md
  - The project:
      - Benchmarks: project/benchmarks.md
      - Testing: project/testing.md
      - Architecture: project/architecture.md
