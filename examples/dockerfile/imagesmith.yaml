# A team's own Dockerfile, built for two versions of CUDA.
name: primes
dockerfile: Dockerfile
cuda: [12.9, 13.0]
python: 3.12
args: {BASE: "python:{python}-slim"}
workloads:
  - [python, /app/primes.py]
