FROM python:3.11-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
WORKDIR /opt/trainprobe

# torch.compile needs a compiler, and so does a package that is built from source.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*

# Torch is most of the image, so it gets a layer that a change of code leaves alone.
COPY constraints.txt ./
# One of PyTorch's own builds, such as cu126 or cpu. Empty takes PyPI's.
ARG TORCH_BUILD=
# hadolint ignore=DL3013
RUN pip install --constraint constraints.txt torch \
    ${TORCH_BUILD:+"--extra-index-url=https://download.pytorch.org/whl/$TORCH_BUILD"}

COPY job-requirements.txt ./
RUN pip install --constraint constraints.txt --requirement job-requirements.txt

COPY . .
# The server runs as `trainprobe`. A worker's supervisor runs as root, to start jobs as `job`.
# hadolint ignore=DL3013
RUN pip install --constraint constraints.txt ".[postgres,s3]" \
    && useradd --uid 10001 --user-group trainprobe \
    && useradd --uid 10002 --user-group job \
    && install -d -o trainprobe -g trainprobe /var/lib/trainprobe

ENV TRAINPROBE_HOME=/var/lib/trainprobe
WORKDIR /var/lib/trainprobe
USER 10001
EXPOSE 8765
CMD ["trainprobe", "server", "--host", "0.0.0.0"]
