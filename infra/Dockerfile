FROM python:3.15-slim

# cpu, or cuda, which adds some gigabytes.
ARG TORCH=cpu
ENV NUMBA_CACHE_DIR=/home/tocsin/.cache/numba PYTHONUNBUFFERED=1 UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_SYSTEM_PYTHON=1

# Dependencies first, so that a change to the source does not fetch them again.
WORKDIR /src
COPY pyproject.toml requirements.txt ./
RUN pip install --no-cache-dir uv \
    && uv pip install -r pyproject.toml -c requirements.txt $([ "$TORCH" = cuda ] || echo --torch-backend=cpu)
COPY . .
RUN uv pip install --no-deps . \
    && useradd --create-home --uid 10001 tocsin \
    && install -d -o tocsin /models

USER 10001
WORKDIR /home/tocsin
# Compiles the inner loops now, and not at every container's first start.
RUN python -m stream.rehearsal influx

ENTRYPOINT ["tocsin"]
CMD ["run"]
