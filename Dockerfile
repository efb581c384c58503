# cede with Git, SSH, Helm and Kustomize. docs/deploying.md says how to build and run it.
FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/cede && /opt/cede/bin/pip install --no-cache-dir -c .ci/constraints.txt .

# The versions that the tests run.
FROM alpine/helm:3.19.0 AS helm
FROM registry.k8s.io/kustomize/kustomize:v5.8.1 AS kustomize

FROM python:3.11-slim-bookworm
# tini reaps what Git and SSH leave behind. SSH refuses to run as a user without a name.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --no-create-home --home-dir /tmp cede
COPY --from=helm /usr/bin/helm /usr/local/bin/helm
COPY --from=kustomize /app/kustomize /usr/local/bin/kustomize
COPY --from=build /opt/cede /opt/cede
ENV PATH=/opt/cede/bin:$PATH PYTHONDONTWRITEBYTECODE=1
RUN cede --version && git --version && helm version && kustomize version
USER 65532
EXPOSE 8321
ENTRYPOINT ["tini", "--", "cede"]
