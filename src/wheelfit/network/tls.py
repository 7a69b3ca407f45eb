"""Certificates, with pip's settings."""

from __future__ import annotations

import os
import ssl
import sys

from wheelfit.findings import bad_input


def tls_context(verify: bool, cert: str | None, client_cert: str | None) -> ssl.SSLContext:
    cert = os.path.expanduser(cert or "")
    client_cert = os.path.expanduser(client_cert or "")
    try:
        if not verify:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif os.path.isdir(cert):
            context = ssl.create_default_context(capath=cert)
        elif cert:
            context = ssl.create_default_context(cafile=cert)
        else:
            context = _system_trust()
        if client_cert:
            context.load_cert_chain(client_cert)
    except OSError as error:
        files = " or ".join(filter(None, (cert, client_cert)))
        raise bad_input(f"The certificate file {files} cannot be used: {error.strerror or error}.") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13 sets it, and it refuses many a company's CA
    return context


def certificate_fault(error: BaseException | None) -> str | None:
    """Return why a certificate was rejected, if that is what caused an error."""
    while error:
        if isinstance(error, ssl.SSLCertVerificationError):
            return getattr(error, "verify_message", str(error))
        error = error.__cause__ or error.__context__
    return None


def _system_trust() -> ssl.SSLContext:
    if sys.platform != "linux":
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context = ssl.create_default_context()
    if not context.cert_store_stats()["x509_ca"]:  # a slim image with no CA bundle
        import certifi

        context.load_verify_locations(certifi.where())
    return context
