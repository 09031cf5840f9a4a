schema: 1
name: released
x-gpus: &gpus [A100, sm_90]
arch: *gpus
python: [3.12]
cuda: 13.0
cudnn: auto
driver: 580
frameworks:
  pytorch: [2.11.0]
  cupy: [14.2.0]
exclude: [{framework: cupy, python: 3.10}]
combine: [frameworks, arch]
platform: linux/amd64
jetpack: auto
from_source: no
pip: ["six>=1.16"]
requirements: requirements.txt
extensions:
  - {source: ./scale, name: scale, framework: torch, build_requires: [wheel], env: {MAX_JOBS: 2}}
checks: scale_checks.py
apt: [git]
env: {OMP_NUM_THREADS: 4, GREETING: 'say "$hi"'}
