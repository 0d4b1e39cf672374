# docker build --target cuda --tag behrt-risk:0.4.0-cuda .
# docker build --target cpu --tag behrt-risk:0.4.0-cpu .
# With --build-arg EXTRAS=train, an image also trains and exports.
ARG BASE=python:3.14.8-slim-trixie

FROM ${BASE} AS source
WORKDIR /source
COPY . .

FROM source AS install-cpu
ARG EXTRAS=""
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN docker/install /opt/behrt cpu

FROM source AS install-cuda
ARG EXTRAS=""
RUN docker/install /opt/behrt cuda

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --no-create-home --home-dir /tmp behrt
# Only /tmp is written to, so the root file system can be read-only.
ENV PATH=/opt/behrt/bin:/usr/local/bin:/usr/bin:/bin HOME=/tmp USER=behrt
ENV PYTHONDONTWRITEBYTECODE=1 ORT_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1
ENV BEHRT_HOST=0.0.0.0
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["python", "-m", "app"]

FROM runtime AS cpu
COPY --from=install-cpu /opt/behrt /opt/behrt
ENV BEHRT_DEVICE=cpu

# CUDA and cuDNN are wheel dependencies of ONNX Runtime and torch. The host provides the driver.
FROM runtime AS cuda
COPY --from=install-cuda /opt/behrt /opt/behrt
ENV BEHRT_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility NVIDIA_REQUIRE_CUDA="cuda>=13.0"
