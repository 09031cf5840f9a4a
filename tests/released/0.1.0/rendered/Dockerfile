# torch 2.11.0 and cupy 14.2.0 with CUDA 13.0 on Python 3.12, for sm_80, sm_90.
# Rendered by imagesmith. Mirrors, proxies and a private CA come in as the optional
# secrets `network` and `ca`, and reach no layer; scripts/network describes them.
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BASE} AS conda
RUN --mount=type=tmpfs,target=/run --mount=type=bind,source=scripts,target=/run/scripts \
    --mount=type=secret,id=network --mount=type=secret,id=ca \
    sh /run/scripts/install-debs bzip2 ca-certificates curl
COPY scripts/ locks/micromamba.sha256 /opt/conda/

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

# Nothing in this stage depends on the Python version or the arch, so cells share its layers.
# A step ends in the hash of its lock, for engines that do not look into mounts when they cache.
FROM ${BASE} AS cuda
RUN --mount=type=tmpfs,target=/run --mount=type=bind,source=scripts,target=/run/scripts \
    --mount=type=secret,id=network --mount=type=secret,id=ca \
    sh /run/scripts/install-debs ca-certificates g++
RUN --mount=type=tmpfs,target=/run --mount=type=bind,from=tools,source=/out/opt/tools,target=/run/tools \
    --mount=type=secret,id=network --mount=type=secret,id=ca --mount=type=cache,target=/run/uv \
    --mount=type=bind,source=locks/cuda.txt,target=/run/cuda.txt \
    sh /run/tools/install-wheels /run/cuda.txt --python /run/tools/bin/python --target /opt/venv/lib/python3/site-packages # ab20b9087f45f519

FROM cuda AS runtime
COPY --from=python /out/ /
RUN --mount=type=tmpfs,target=/run --mount=type=bind,from=tools,source=/out/opt/tools,target=/run/tools \
    sh /run/tools/make-venv /opt/python/bin/python 3.12
RUN --mount=type=tmpfs,target=/run --mount=type=bind,from=tools,source=/out/opt/tools,target=/run/tools \
    --mount=type=secret,id=network --mount=type=secret,id=ca --mount=type=cache,target=/run/uv \
    --mount=type=bind,source=locks/framework.txt,target=/run/framework.txt \
    sh /run/tools/install-wheels /run/framework.txt # 8dd82e3b5751ea9d
RUN --mount=type=tmpfs,target=/run --mount=type=bind,source=scripts,target=/run/scripts \
    --mount=type=secret,id=network --mount=type=secret,id=ca \
    sh /run/scripts/install-debs git
RUN --mount=type=tmpfs,target=/run --mount=type=bind,from=tools,source=/out/opt/tools,target=/run/tools \
    --mount=type=secret,id=network --mount=type=secret,id=ca --mount=type=cache,target=/run/uv \
    --mount=type=bind,source=locks/extras.txt,target=/run/extras.txt \
    sh /run/tools/install-wheels /run/extras.txt # d24719ef5a00068b

# The compiler and the sources stay in this stage.
FROM runtime AS extensions
RUN --mount=type=tmpfs,target=/run --mount=type=bind,from=tools,source=/out/opt/tools,target=/run/tools \
    --mount=type=secret,id=network --mount=type=secret,id=ca --mount=type=cache,target=/run/uv \
    --mount=type=bind,source=locks/build.txt,target=/run/build.txt \
    sh /run/tools/install-wheels /run/build.txt # 295654bf86c52305
RUN --mount=type=tmpfs,target=/run --mount=type=bind,from=tools,source=/out/opt/tools,target=/run/tools \
    sh /run/tools/link-toolkit
ENV TORCH_CUDA_ARCH_LIST="8.0;9.0" \
    CUDAARCHS="80;90" \
    CUPY_NVCC_GENERATE_CODE="arch=compute_80,code=sm_80;arch=compute_90,code=sm_90"
ENV OMP_NUM_THREADS=4
ENV GREETING="say \"\$hi\""
COPY extensions/scale /opt/src/scale
RUN --mount=type=tmpfs,target=/run --mount=type=bind,from=tools,source=/out/opt/tools,target=/run/tools \
MAX_JOBS=2 sh /run/tools/build-extension /opt/src/scale

FROM runtime
COPY --from=extensions /opt/built /opt/venv
COPY checks /opt/checks

ENV PATH=/opt/venv/bin:$PATH \
    VIRTUAL_ENV=/opt/venv \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    CUDAARCHS="80;90" \
    TORCH_CUDA_ARCH_LIST="8.0;9.0" \
    CUPY_NVCC_GENERATE_CODE="arch=compute_80,code=sm_80;arch=compute_90,code=sm_90"
ENV OMP_NUM_THREADS=4
ENV GREETING="say \"\$hi\""
RUN --mount=type=tmpfs,target=/run --mount=type=bind,from=tools,source=/out/opt/tools,target=/run/tools \
    python -B /run/tools/load-extensions torch,cupy scale
ARG BASE
LABEL org.opencontainers.image.base.name=${BASE} \
      org.opencontainers.image.title=released-torch2.11.0-cupy14.2.0-cuda13.0-cudnn9-py3.12-sm80-sm90 \
      org.opencontainers.image.description="torch 2.11.0 and cupy 14.2.0 with CUDA 13.0 on Python 3.12, for sm_80, sm_90" \
      org.opencontainers.image.version=2.11.0 \
      imagesmith.matrix=released \
      imagesmith.cell=torch2.11.0-cupy14.2.0-cuda13.0-cudnn9-py3.12-sm80-sm90 \
      imagesmith.framework=torch \
      imagesmith.framework-version=2.11.0 \
      imagesmith.cuda=13.0 \
      imagesmith.cudnn=9 \
      imagesmith.python=3.12 \
      imagesmith.arch="80 90" \
      imagesmith.with=cupy==14.2.0 \
      imagesmith.extensions="six einops scale" \
      imagesmith.driver-floor=580.65.06 \
      imagesmith.compiled=scale \
      imagesmith.checks="[[\"scale_checks\",\"torch\",[\"check_scale\",\"check_scale_keeps_the_shape\"],\"88bb805e080a967f8473089c96dad7417ef6b88795b8572f454a9443de4fc5a6\"]]"
CMD ["python"]
