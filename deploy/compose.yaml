# Servers to develop against, on loopback only:
#   docker compose -f deploy/compose.yaml up --detach --wait
# The profile "mysql" adds MySQL. The profile "relay" migrates PostgreSQL and runs the relay on it.
name: surehop

services:
  rabbitmq:
    image: rabbitmq:4.2-management
    hostname: rabbitmq # Its data is filed under this name.
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    healthcheck:
      test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, -q, check_port_connectivity]
      interval: 5s
      retries: 24

  postgres:
    image: postgres:18
    command: [postgres, -c, wal_level=logical]
    environment: { POSTGRES_DB: shop, POSTGRES_PASSWORD: surehop }
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 2s
      retries: 60

  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes"]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

  mysql:
    profiles: [mysql]
    image: mysql:9
    command: [--binlog-row-metadata=FULL]
    environment: { MYSQL_DATABASE: shop, MYSQL_ROOT_PASSWORD: surehop }
    ports: ["127.0.0.1:3306:3306"]
    volumes: ["mysql:/var/lib/mysql"]
    healthcheck:
      test: [CMD, mysqladmin, ping, --host=127.0.0.1]
      interval: 2s
      retries: 60

  migrate: &worker
    profiles: [relay]
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: [migrate]
    environment:
      AMQP_URL: amqp://guest:guest@rabbitmq
      DATABASE_URL: postgres://postgres:surehop@postgres/shop
    depends_on:
      postgres: { condition: service_healthy }

  relay:
    <<: *worker
    command: [run]
    restart: unless-stopped
    stop_grace_period: 20s
    ports: ["127.0.0.1:9464:9464"]
    depends_on:
      migrate: { condition: service_completed_successfully }

volumes:
  mysql:
  postgres:
  rabbitmq:
  redis:
