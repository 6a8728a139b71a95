FROM python:3.11 AS build
RUN python -m venv /opt/berth
# The dependencies first, so that a change of the code does not install them again.
COPY pyproject.toml /src/
RUN python -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
        </src/pyproject.toml >/src/requirements.txt \
 && /opt/berth/bin/pip install --no-cache-dir --requirement /src/requirements.txt
COPY setup.py README.md /src/
COPY services /src/services
RUN /opt/berth/bin/pip install --no-cache-dir /src \
 && /opt/berth/bin/python -c "import berth.engine.kernels.compiled"

FROM python:3.11-slim
COPY --from=build /opt/berth /opt/berth
ENV PATH=/opt/berth/bin:$PATH
USER 65532:65532
ENTRYPOINT ["berth"]
