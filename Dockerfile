FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY app app
COPY migrations migrations
RUN python -m venv /opt/jobgate && /opt/jobgate/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --home-dir /data --create-home jobgate
COPY --from=build /opt/jobgate /opt/jobgate
ENV PATH=/opt/jobgate/bin:$PATH
USER 10001
# Without JOBGATE_DATABASE_URL the SQLite file is made here.
WORKDIR /data
VOLUME /data
EXPOSE 7470
HEALTHCHECK --interval=10s --timeout=6s --start-period=30s \
  CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 7470); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["jobgate"]
CMD ["serve", "--host", "0.0.0.0"]
