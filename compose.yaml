# WORKSPACE=/path/to/lab PLANKTOSIFT_TOKEN=... docker compose up
services:
  planktosift:
    build: .
    init: true
    restart: unless-stopped
    stop_grace_period: 1m
    user: "${LAB_UID:-1000}:${LAB_GID:-1000}"
    environment:
      PLANKTOSIFT_TOKEN: ${PLANKTOSIFT_TOKEN:?a secret of 16 or more characters, for the review page}
    volumes:
      # Sources that lie outside the workspace need a line each, at the path that params.yaml gives.
      - ${WORKSPACE:?the folder that planktosift init made}:/workspace
    # Prefect and MLflow have no login, so publish them on loopback only.
    ports:
      - 127.0.0.1:4200:4200
      - 127.0.0.1:5000:5000
      - 127.0.0.1:8765:8765
