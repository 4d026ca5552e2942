# The image for jobs/rayjob.yaml. The locked wheels bring CUDA, so nodes need only NVIDIA's driver.
#
#     docker build -f jobs/Dockerfile -t registry.example.org/tgsweep:latest .
FROM python:3.14
RUN pip install --no-cache-dir uv
WORKDIR /tgsweep
COPY pyproject.toml uv.lock README.md ./
COPY configs configs
COPY tgsweep tgsweep
RUN uv sync --locked --no-dev --extra cluster --no-cache
ENV PATH=/tgsweep/.venv/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
