ARG BASE=python:3.12-slim
FROM ${BASE}

ARG CUDA_VERSION=13.0
RUN pip install --no-cache-dir "cupy-cuda${CUDA_VERSION%%.*}x" \
    "cuda-toolkit[cublas,cudart,cufft,curand,cusolver,cusparse,nvjitlink,nvrtc]==${CUDA_VERSION}.*"

RUN useradd --create-home app
COPY primes.py /app/
USER app
ENTRYPOINT ["python", "/app/primes.py"]
