# Any Debian image that has Python 3.11 or later as `python`.
ARG BASE=docker.io/library/python:3.13-slim

FROM $BASE AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY app app
COPY clients/python clients/python
COPY migrations migrations
RUN python -m venv /opt/jobgate && /opt/jobgate/bin/pip install --no-cache-dir -c constraints.txt .

FROM $BASE
RUN apt-get update && apt-get install -y --no-install-recommends tini && rm -rf /var/lib/apt/lists/* \
  && useradd --uid 10001 --user-group --home-dir /data --create-home jobgate
COPY --from=build /opt/jobgate /opt/jobgate
ENV PATH=/opt/jobgate/bin:$PATH
USER 10001
# Without JOBGATE_DATABASE_URL the SQLite file is made here.
WORKDIR /data
VOLUME /data
EXPOSE 7470
# Set this for a gateway with another port, or with TLS. Its certificate names no loopback address, so it is not verified.
ENV HEALTHCHECK_URL=http://127.0.0.1:7470/readyz
HEALTHCHECK --interval=10s --timeout=6s --start-period=30s \
  CMD ["python", "-c", "import httpx, os, sys; sys.tracebacklimit = 0; httpx.get(os.environ['HEALTHCHECK_URL'], verify=False, trust_env=False).raise_for_status()"]
# As PID 1, tini passes signals on and reaps the processes that a worker's jobs leave behind.
ENTRYPOINT ["tini", "--", "jobgate"]
CMD ["serve", "--host", "0.0.0.0"]
