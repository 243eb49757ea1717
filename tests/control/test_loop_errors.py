"""What the event loop's own error reports leave in the log."""

import asyncio
import socket
import ssl
from datetime import UTC, datetime

import pytest
import uvloop

from respread.control.observability.logs import log_loop_error
from respread.kube.resources.certificate import issue
from respread.sandbox.ports import LOOPBACK


def test_a_request_cancelled_as_its_handshake_ends_logs_nothing(caplog, tmp_path):
    certificate = issue(LOOPBACK, datetime.now(UTC))
    (tmp_path / "pem").write_bytes(certificate.cert + certificate.key)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(tmp_path / "pem")
    trusting = ssl.create_default_context(cadata=certificate.bundle.decode())
    near, far = socket.socketpair()

    async def story():
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(log_loop_error)
        request = asyncio.create_task(
            loop.create_connection(
                asyncio.Protocol, sock=near, ssl=trusting, server_hostname=LOOPBACK
            )
        )
        await asyncio.sleep(0)  # It opens the connection,
        await asyncio.sleep(0)  # and begins the handshake.
        request.cancel()
        # The server's answer arrives before the request has noticed.
        with pytest.raises(ssl.SSLWantReadError):
            far.do_handshake()
        await asyncio.wait([request])
        assert request.cancelled()

    far.setblocking(False)
    with serving.wrap_socket(far, server_side=True, do_handshake_on_connect=False) as far:
        uvloop.run(story())
    assert caplog.messages == []


def test_an_error_in_a_callback_is_logged(caplog):
    async def story():
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(log_loop_error)
        loop.call_soon(lambda: 1 / 0)
        await asyncio.sleep(0)

    uvloop.run(story())
    assert "ZeroDivisionError" in caplog.text
