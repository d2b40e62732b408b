# Airflow with this provider, PostgreSQL, a one-node Slurm cluster and S3. See docs/docker.md.
name: ckpt

x-airflow: &airflow
  build: {context: .., dockerfile: docker/Dockerfile, target: airflow}
  init: true
  environment:
    AIRFLOW_HOME: /stack/airflow
    AIRFLOW__API_AUTH__JWT_SECRET_CMD: cat /stack/airflow-secrets/jwt_secret
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://airflow:8080/execution/
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__PARALLELISM: "4"
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /stack/airflow/login.json
    AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL: "600"  # a DAG file that changes is still parsed at once
    AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL: "30"
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://airflow@postgres:5432/airflow
    AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT: "30"  # a laptop that also plays the cluster can be slow
    AWS_EC2_METADATA_DISABLED: "true"
    PGPASSFILE: /stack/airflow-secrets/pgpass
  volumes:
    - airflow:/stack/airflow
    - airflow-secrets:/stack/airflow-secrets:ro
    - cluster-secrets:/stack/cluster-secrets:ro

x-behind-api: &behind-api
  <<: *airflow
  depends_on:
    airflow: {condition: service_healthy}

x-cluster: &cluster
  build: {context: .., dockerfile: docker/Dockerfile, target: cluster}
  init: true

x-check: &check
  interval: 10s
  timeout: 10s
  start_period: 5m

services:
  secrets:
    build: {context: .., dockerfile: docker/Dockerfile, target: airflow}
    command: python -m ckpt_provider._sandbox.stack_secrets /stack/airflow-secrets /stack/cluster-secrets
    volumes:
      - airflow-secrets:/stack/airflow-secrets
      - cluster-secrets:/stack/cluster-secrets

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD_FILE: /stack/airflow-secrets/postgres_password
    expose: [5432]
    volumes:
      - postgres:/var/lib/postgresql
      - airflow-secrets:/stack/airflow-secrets:ro
    healthcheck:
      <<: *check
      test: pg_isready --host=postgres --port=5432 --username=airflow
    depends_on:
      secrets: {condition: service_completed_successfully}

  s3:
    <<: *cluster
    command: minio server --quiet --address 0.0.0.0:9000 /stack/s3
    environment:
      MINIO_BROWSER: "off"
      MINIO_ROOT_PASSWORD_FILE: /stack/cluster-secrets/s3_secret
      MINIO_ROOT_USER_FILE: /stack/cluster-secrets/s3_key
      MINIO_UPDATE: "off"
    expose: [9000]
    volumes:
      - s3:/stack/s3
      - cluster-secrets:/stack/cluster-secrets:ro
    healthcheck:
      <<: *check
      test: curl -fsS http://s3:9000/minio/health/cluster
    depends_on:
      secrets: {condition: service_completed_successfully}

  slurm:
    <<: *cluster
    command: >-
      python -m ckpt_provider._sandbox.stack_cluster /stack/cluster /stack/cluster-secrets
      --bind=0.0.0.0 --address=slurm:2222 --s3-url=http://s3:9000
    environment:
      AWS_EC2_METADATA_DISABLED: "true"
      SLURM_CONF: /stack/cluster/slurm.conf
    expose: [2222]
    working_dir: /stack/cluster
    stop_grace_period: 1m
    volumes:
      - cluster:/stack/cluster
      - cluster-secrets:/stack/cluster-secrets
    healthcheck:
      <<: *check
      test: test -e "$$SLURM_CONF" && sinfo --noheader --format=%T | grep -E '^(idle|mixed|allocated|completing)$$'
    depends_on:
      s3: {condition: service_healthy}

  setup:
    <<: *airflow
    command:
      - sh
      - -ec
      - |
        airflow db migrate
        airflow connections import /stack/cluster-secrets/connections.json
        ckpt init --force /stack/airflow/dags || test $$? = 1  # a mistake in checkpoints.yaml need not stop Airflow
        test -e /stack/airflow/dags/checkpoints.yaml || cp /stack/cluster-secrets/checkpoints.yaml /stack/airflow/dags/
    depends_on:
      postgres: {condition: service_healthy}
      slurm: {condition: service_healthy}

  airflow:
    <<: *airflow
    command: airflow api-server --host=0.0.0.0 --port=8080
    expose: [8080]
    ports: ["127.0.0.1:${AIRFLOW_PORT:-8080}:8080"]
    healthcheck:
      <<: *check
      test: curl -fsS http://airflow:8080/api/v2/monitor/health | jq -ne 'input.metadatabase.status == "healthy"'
    depends_on:
      setup: {condition: service_completed_successfully}

  dag-processor:
    <<: *behind-api
    command: airflow dag-processor
    healthcheck:
      <<: *check
      test: curl -fsS http://airflow:8080/api/v2/monitor/health | jq -ne 'input.dag_processor.status == "healthy"'

  scheduler:
    <<: *behind-api
    command: airflow scheduler --skip-serve-logs  # the logs are in the shared volume
    healthcheck:
      <<: *check
      test: curl -fsS http://airflow:8080/api/v2/monitor/health | jq -ne 'input.scheduler.status == "healthy"'

  triggerer:
    <<: *behind-api
    command: airflow triggerer --skip-serve-logs
    healthcheck:
      <<: *check
      test: curl -fsS http://airflow:8080/api/v2/monitor/health | jq -ne 'input.triggerer.status == "healthy"'

volumes:
  airflow:
  airflow-secrets:
  cluster:
  cluster-secrets:
  postgres:
  s3:
