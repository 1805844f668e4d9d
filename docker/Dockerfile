FROM python:3.11-slim-bookworm

RUN apt-get update \
 && apt-get install --yes --no-install-recommends haproxy \
 && rm -rf /var/lib/apt/lists/*

# One of PyTorch's builds: cpu, or a CUDA one such as cu130, which brings CUDA's libraries along.
ARG TORCH=cpu
RUN pip install --no-cache-dir --upgrade pip \
 && pip install --no-cache-dir --index-url "https://download.pytorch.org/whl/${TORCH}" \
    "torch>=2.11" "torchvision>=0.26"

RUN --mount=target=/source pip install --no-cache-dir /source

# A new volume takes the owner and mode of the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --no-create-home hedgerow \
 && install --directory --owner hedgerow --group hedgerow --mode 700 /bundle /runs \
    /demo/server /demo/site-0 /demo/site-1 /demo/site-2 /demo/site-3 /demo/site-4

# HOME and USER also serve a container that runs as its bundle's owner, whom passwd does not list.
ENV HOME=/tmp USER=hedgerow PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /runs
EXPOSE 9443 9444
ENTRYPOINT ["hedgerow"]
CMD ["--help"]
