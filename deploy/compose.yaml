# A proxy that records in PostgreSQL, with Prometheus and Grafana. The secrets come from the environment, or from .env.
# PostgreSQL and Grafana read their passwords only when their volumes are first made.
name: tachograph

services:
  proxy:
    build: ..
    restart: unless-stopped
    # For any other setting, such as TACHOGRAPH_BACKEND_KEY_<NAME> or TACHOGRAPH_MAX_ERRORS.
    env_file:
      - path: proxy.env
        required: false
    environment:
      TACHOGRAPH_BACKEND: ${TACHOGRAPH_BACKEND:?set it to the model server, such as http://host.docker.internal:11434}
      TACHOGRAPH_TOKEN: ${TACHOGRAPH_TOKEN:?set it to the key that clients will send}
      TACHOGRAPH_CAPTURES: postgresql://tachograph@postgres:5432/tachograph
      # Not in the URL, where some characters would need escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a new password for the database}
    extra_hosts:
      - host.docker.internal:host-gateway
    ports:
      - 127.0.0.1:8484:8484
    volumes:
      # While the database is down, exchanges wait here.
      - spool:/captures
    # Time to finish open replies and to store them.
    stop_grace_period: 45s
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: tachograph
      POSTGRES_DB: tachograph
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a new password for the database}
    # For `tachograph show` and the other commands on the host.
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that first makes the database listens only on a socket file.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tachograph]
      interval: 2s
      retries: 60

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    secrets: [tachograph_token]
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a new password for the user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tachograph.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]

secrets:
  tachograph_token:
    environment: TACHOGRAPH_TOKEN

volumes:
  spool:
  postgres:
  prometheus:
  grafana:
