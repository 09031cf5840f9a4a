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
      - Build your project: how-to/build-your-project.md
      - Check an image that you have: how-to/check-an-image.md
      - Make a release: how-to/make-a-release.md
      - Share certified images: how-to/pick-an-image.md
      - Find the cause of an error: how-to/explain-an-error.md
      - Use it in CI: how-to/ci.md
      - Test and deploy on a cluster: how-to/clusters.md
      - Work with no network: how-to/air-gaps.md
  - Background:
      - How the proof works, and a glossary: proof.md
      - Compared with other tools: comparison.md
  - Reference:
      - Commands: reference/commands.md
      - Flags: reference/flags.md
      - The matrix: reference/matrix.md
      - Projects: reference/projects.md
      - Your code and your Dockerfile: reference/application.md
      - Locks and package indexes: reference/locking.md
      - Building and pushing: reference/building.md
      - Frameworks and libraries: reference/frameworks.md
      - GPUs, drivers and Arm: reference/gpus.md
      - Scanning and audits: reference/scanning.md
      - Certifying: reference/certifying.md
      - Workloads: reference/workloads.md
      - Testing on other hosts: reference/fleets.md
      - Diagnosing and upgrading: reference/diagnosing.md
      - Publishing and admission policy: reference/publishing.md
      - Picking and reports: reference/picking.md
      - Python API: reference/api.md
      - Plugins and compatibility data: reference/plugins.md
  - The project:
      - Benchmarks: project/benchmarks.md
      - Testing: project/testing.md
      - Architecture: project/architecture.md
