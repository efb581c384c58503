# cede with Git, SSH, Helm and Kustomize. docs/deploying.md says how to build and run it.
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BASE} AS runtime
# tini reaps what Git and SSH leave behind. SSH refuses to run as a user without a name.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client python3 tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --no-create-home --home-dir /tmp cede

FROM runtime AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv
WORKDIR /src
COPY .ci/constraints.txt .ci/
# The same builds of Helm and Kustomize that the tests run, from conda-forge.
RUN python3 -m venv /opt/rattler \
    && /opt/rattler/bin/pip install --no-cache-dir -c .ci/constraints.txt py-rattler \
    && /opt/rattler/bin/python -c 'import asyncio, sys, rattler; \
found = asyncio.run(rattler.solve(["conda-forge"], sys.argv[1:], virtual_packages=rattler.VirtualPackage.detect())); \
asyncio.run(rattler.install(found, "/opt/tools", show_progress=False))' kubernetes-helm==3.19.0 kustomize==5.8.1
COPY . .
RUN python3 -m venv /opt/cede && /opt/cede/bin/pip install --no-cache-dir -c .ci/constraints.txt .

FROM runtime
COPY --from=build /opt/tools/bin/helm /opt/tools/bin/kustomize /usr/local/bin/
COPY --from=build /opt/cede /opt/cede
ENV PATH=/opt/cede/bin:/usr/local/bin:/usr/bin:/bin PYTHONDONTWRITEBYTECODE=1
USER 65532
RUN cede --version && git --version && helm version && kustomize version
EXPOSE 8321
ENTRYPOINT ["tini", "--", "cede"]
