# The checks need Python, which bases such as nvidia/cuda lack. An old base may list an apt source that has gone.
USER root
RUN command -v python3 >/dev/null || command -v python >/dev/null || { apt-get update; \
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3 python3-venv ca-certificates \
    && rm -rf /var/lib/apt/lists/*; }
