FROM python:3.14-slim
RUN apt-get update && apt-get install --yes --no-install-recommends git && rm -rf /var/lib/apt/lists/*

# Where torch comes from: cpu, a CUDA version such as cu130, or empty for PyPI's build.
ARG TORCH_BACKEND=cpu
WORKDIR /opt/planktosift
COPY . .
RUN python -m venv env && env/bin/pip install --no-cache-dir --constraint requirements.txt uv
RUN env/bin/uv pip install --python env/bin/python --constraints requirements.txt ${TORCH_BACKEND:+--torch-backend=$TORCH_BACKEND} . \
    && env/bin/uv cache clean
ENV PATH=/opt/planktosift/env/bin:$PATH

# LOGNAME and HOME serve when compose runs this as your own user id, which the image does not know.
RUN useradd --uid 1000 planktosift
ENV HOME=/tmp/home LOGNAME=planktosift HF_HOME=/workspace/.planktosift/hub DVC_SITE_CACHE_DIR=/tmp/dvc
USER 1000
WORKDIR /workspace
ENTRYPOINT ["planktosift"]
CMD ["up", "--host", "0.0.0.0"]
