# The build context is the repository's root. compose.yaml holds every command.

FROM python:3.11-slim-bookworm AS airflow
RUN apt-get update \
    && apt-get install -y --no-install-recommends curl git jq openssh-client \
    && rm -rf /var/lib/apt/lists/*
COPY . /source
RUN --mount=type=cache,target=/root/.cache/pip cd /source \
    && pip install --constraint pins.txt '.[demo]' asyncpg 'psycopg[binary]'
# A new volume takes its owner from the folder that it covers.
RUN useradd --create-home --shell /bin/bash --password '*' ckpt \
    && install -d -o ckpt -g ckpt /stack/airflow /stack/airflow-secrets /stack/cluster /stack/cluster-secrets /stack/s3
USER ckpt

FROM mambaorg/micromamba:2 AS s3-tools
RUN micromamba create --yes --prefix /opt/conda/envs/s3 --channel conda-forge minio-server rclone

FROM airflow AS cluster
USER root
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        libnss-wrapper mariadb-client-core mariadb-server-core munge openssh-server \
        slurm-client slurmctld slurmd slurmdbd \
    && rm -rf /var/lib/apt/lists/* /etc/munge/munge.key /etc/ssh/ssh_host_*
COPY --from=s3-tools /opt/conda/envs/s3/bin/minio /opt/conda/envs/s3/bin/rclone /usr/local/bin/
USER ckpt
