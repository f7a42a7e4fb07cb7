# From the repository's root: docker build -f cluster/kubernetes/Dockerfile -t sparsenb .
FROM python:3.12
COPY pyproject.toml README.md LICENSE /src/
COPY sparsenb /src/sparsenb
RUN pip install --no-cache-dir "/src[all]" && useradd --create-home --uid 1000 sparsenb
USER 1000
ENV NUMBA_CACHE_DIR=/tmp/numba
CMD ["sparsenb", "--help"]
