ARG BASE=python:3.10-slim
FROM $BASE
RUN mkdir -p /home/app && chown 1000 /home/app
USER 1000
ENV HOME=/home/app PATH=/home/app/.local/bin:$PATH

# wheelfit: install the locked packages and run their CPU ops. torch has a layer of its own.
ARG WHEELFIT_MIRROR
ARG WHEELFIT_PYTHON
COPY --chmod=755 docker/program docker/torch.json /opt/wheelfit/
RUN --mount=type=cache,target=/var/cache/wheelfit,mode=0777 --mount=type=secret,id=netrc,mode=0444 \
    "${WHEELFIT_PYTHON:-$(command -v python || command -v python3)}" -B /opt/wheelfit install torch.json
COPY --chmod=755 docker/lock.json /opt/wheelfit/
RUN --mount=type=cache,target=/var/cache/wheelfit,mode=0777 --mount=type=secret,id=netrc,mode=0444 \
    "${WHEELFIT_PYTHON:-$(command -v python || command -v python3)}" -B /opt/wheelfit install lock.json

COPY --chmod=644 main.py /home/app/
ENTRYPOINT ["wheelfit-check", "--"]
CMD ["python", "/home/app/main.py"]
