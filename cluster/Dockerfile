# From the root of the repository: docker build -f cluster/Dockerfile -t REGISTRY/dlvpm-dist .
# torch's wheels carry their own CUDA libraries, so the host needs only NVIDIA's driver 580 or later.
FROM python:3.14-slim

# Ray's launcher copies files with rsync over SSH, and KubeRay's health checks call wget.
# On a GPU, torch compiles some kernels when they are first used, which takes a C compiler.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY constraints.txt pyproject.toml README.md LICENSE /opt/dlvpm-dist/
COPY dlvpm_dist /opt/dlvpm-dist/dlvpm_dist
# The head's autoscaler needs the clouds' own clients.
RUN pip install --no-cache-dir -c /opt/dlvpm-dist/constraints.txt \
    "/opt/dlvpm-dist[anndata,analysis,optuna,slides]" boto3 google-api-python-client cryptography

ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    MLFLOW_DISABLE_TELEMETRY=true

RUN useradd --create-home --uid 1000 ray
USER ray
# The launcher reads this from the image, to mount the token and its own files there.
ENV HOME=/home/ray
WORKDIR /home/ray
