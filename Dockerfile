# Any image with Python 3.11 or later, and pip 22.3 or later.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY crds crds
COPY manifests manifests
COPY operator operator
RUN python3 -m venv --without-pip /opt/respread
RUN python3 -m pip --python /opt/respread/bin/python install --constraint constraints.txt .

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title=respread org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /opt/respread /opt/respread
# The user has no passwd entry, so these stand in for one.
ENV HOME=/tmp USER=respread
ENV PATH=/opt/respread/bin:${PATH} PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["/opt/respread/bin/respread"]
CMD ["run"]
