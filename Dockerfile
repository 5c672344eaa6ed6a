FROM python:3.11-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
WORKDIR /opt/trainprobe

# torch.compile needs a compiler, and a requirement may be built from source or come from git.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends g++ git \
    && rm -rf /var/lib/apt/lists/*

# Torch is most of the image, so it gets a layer that a change of code leaves alone.
COPY constraints.txt ./
# A build from PyTorch's index, such as cu126 or cpu. If empty, torch comes from PyPI.
ARG TORCH_BUILD=
# hadolint ignore=DL3013
RUN pip install --constraint constraints.txt torch \
    ${TORCH_BUILD:+"--extra-index-url=https://download.pytorch.org/whl/$TORCH_BUILD"}

# trainprobe's dependencies, in the versions that it is tested with.
COPY pyproject.toml ./
RUN python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
extras = project['optional-dependencies']; \
print(*project['dependencies'], *extras['postgres'], *extras['s3'], sep='\n')" > dependencies.txt \
    && pip install --constraint constraints.txt --requirement dependencies.txt

# job-requirements.txt may change any version that trainprobe allows. Only torch stays pinned, and
# packages such as torchvision come from the same build.
COPY job-requirements.txt ./
RUN grep '^torch==' constraints.txt > torch.txt \
    && pip install --constraint torch.txt --requirement dependencies.txt --requirement job-requirements.txt \
    ${TORCH_BUILD:+"--extra-index-url=https://download.pytorch.org/whl/$TORCH_BUILD"}

COPY . .
# The server runs as `trainprobe`. A worker's supervisor runs as root, to start jobs as `job`.
# hadolint ignore=DL3013
RUN pip install --no-deps . \
    && useradd --uid 10001 --user-group trainprobe \
    && useradd --uid 10002 --user-group job \
    && install -d -o trainprobe -g trainprobe /var/lib/trainprobe

ENV TRAINPROBE_HOME=/var/lib/trainprobe
WORKDIR /var/lib/trainprobe
USER 10001
EXPOSE 8765
CMD ["trainprobe", "server", "--host", "0.0.0.0"]
