# Stand-ins for the base images, where no registry can be reached. tools/with-containers.sh builds them.
FROM localhost/debian-stand-in AS packages
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
RUN rm -rf /tmp/* && apt-get update

FROM packages AS python-slim
RUN apt-get install --yes --no-install-recommends ca-certificates

FROM packages AS python
RUN apt-get install --yes --no-install-recommends python3-venv python3-dev gcc libc6-dev
COPY wheels /wheels
RUN printf '[global]\nno-index = true\nfind-links = /wheels\n' >/etc/pip.conf

# The real image is compiled with protected mode off.
FROM packages AS redis
RUN apt-get install --yes --no-install-recommends redis-server
RUN printf '#!/bin/sh\nexec /usr/bin/redis-server "$@" --protected-mode no\n' >/usr/local/bin/redis-server \
 && chmod +x /usr/local/bin/redis-server
WORKDIR /data

FROM packages AS prometheus
RUN apt-get install --yes --no-install-recommends prometheus
USER nobody
ENTRYPOINT ["prometheus", "--config.file=/etc/prometheus/prometheus.yml", "--storage.tsdb.path=/tmp/prometheus"]

FROM python AS jaeger
RUN python -m venv /opt/jaeger && /opt/jaeger/bin/pip install grpcio opentelemetry-proto
COPY collector.py jaeger.py /opt/jaeger/
ENTRYPOINT ["/opt/jaeger/bin/python", "/opt/jaeger/jaeger.py"]
