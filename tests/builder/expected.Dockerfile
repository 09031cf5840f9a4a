# torch 2.16.0 with CUDA 13.2 on Python 3.12, for sm_80.
# Rendered by imagesmith. scripts/network describes the two secrets, which are optional.
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BASE} AS conda
RUN --mount=type=tmpfs,target=/run --mount=type=bind,source=scripts,target=/run/scripts \
    --mount=type=secret,id=network --mount=type=secret,id=ca \
    sh /run/scripts/install-debs bzip2 ca-certificates curl
COPY scripts/ steps/install-conda locks/micromamba.sha256 /opt/conda/

FROM conda AS python
COPY locks/python.sha256 /opt/conda/
RUN --mount=type=secret,id=network --mount=type=secret,id=ca \
    sh /opt/conda/install-conda /opt/conda/python.sha256 /opt/python

# The installer is mounted where it is needed, and stays out of the image.
FROM conda AS tools
COPY locks/tools.sha256 /opt/conda/
RUN --mount=type=secret,id=network --mount=type=secret,id=ca \
    sh /opt/conda/install-conda /opt/conda/tools.sha256 /opt/tools
COPY scripts/ /out/opt/tools/

# Every Python and arch shares this stage. A lock's hash is for Podman's cache.
FROM ${BASE} AS cuda
RUN --mount=type=tmpfs,target=/run --mount=type=bind,source=scripts,target=/run/scripts \
    --mount=type=secret,id=network --mount=type=secret,id=ca \
    sh /run/scripts/install-debs ca-certificates g++ libibverbs1 ibverbs-providers
RUN --mount=type=tmpfs,target=/run --mount=type=bind,from=tools,source=/out/opt/tools,target=/run/tools \
    --mount=type=secret,id=network --mount=type=secret,id=ca --mount=type=cache,target=/run/uv \
    --mount=type=bind,source=locks/cuda.txt,target=/run/cuda.txt \
    sh /run/tools/install-wheels /run/cuda.txt \
        --python /run/tools/bin/python --target /opt/venv/lib/python3/site-packages # eddaf6defcd83286

FROM cuda
COPY --from=python /out/ /
RUN --mount=type=tmpfs,target=/run --mount=type=bind,from=tools,source=/out/opt/tools,target=/run/tools \
    --mount=type=secret,id=network --mount=type=secret,id=ca --mount=type=cache,target=/run/uv \
    --mount=type=bind,source=locks/framework.txt,target=/run/framework.txt \
    NEW_VENV=/opt/python/bin/python sh /run/tools/install-wheels /run/framework.txt # b2adbbf965152276
COPY any-user /opt/venv/lib/python3/site-packages/
ENV PATH=/opt/venv/bin:$PATH VIRTUAL_ENV=/opt/venv NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    CUDAARCHS=80 TORCH_CUDA_ARCH_LIST=8.0
ARG BASE
LABEL org.opencontainers.image.base.name=${BASE} \
      org.opencontainers.image.title=default-torch2.16.0-cuda13.2-cudnn9-py3.12-sm80 \
      org.opencontainers.image.description="torch 2.16.0 with CUDA 13.2 on Python 3.12, for sm_80" \
      org.opencontainers.image.version=2.16.0 imagesmith.matrix=default \
      imagesmith.cell=torch2.16.0-cuda13.2-cudnn9-py3.12-sm80 imagesmith.framework=torch \
      imagesmith.framework-version=2.16.0 imagesmith.cuda=13.2 imagesmith.cudnn=9 \
      imagesmith.python=3.12 imagesmith.arch=80 imagesmith.extensions="" \
      imagesmith.driver-floor=580.65.06
CMD ["python"]
