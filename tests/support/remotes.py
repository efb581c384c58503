"""Git and chart servers on loopback: the real `git http-backend`, and the real `sshd`."""

import base64
import datetime
import ipaddress
import os
import shutil
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def make_certificate(folder):
    """A self-signed certificate for 127.0.0.1. Returns its file; the key is beside it."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "127.0.0.1")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    file = Path(folder, "server.crt")
    file.write_bytes(certificate.public_bytes(pem))
    file.with_suffix(".key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return file


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        server.paths.append(self.path)
        server.logins.update([login] if login else [])
        server.before_answer()
        if server.redirect:
            status, headers, body = 302, {"Location": server.redirect + self.path}, b""
        elif server.login and login != server.login:
            status, headers, body = 401, {"WWW-Authenticate": 'Basic realm="test"'}, b""
        else:
            status, headers, body = server.answer(self, body)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_POST = do_HEAD = do_GET  # noqa: N815

    def log_message(self, *arguments):
        pass


class WebServer(ThreadingHTTPServer):
    """Serves the files in `root`. `login` is the "name:password" to demand; `logins` are those it saw."""

    def __init__(self, root, certificate=None, login=""):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.login, self.redirect = Path(root), login, ""
        self.paths, self.logins = [], set()
        self.before_answer = lambda: None
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if certificate else 'http'}://{self.host}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, request, body):
        file = self.root / request.path.lstrip("/")
        return (200, {}, file.read_bytes()) if file.is_file() else (404, {}, b"")

    def handle_error(self, request, address):
        """Clients hang up on purpose here: they time out, or distrust the certificate."""

    def server_close(self):
        self.shutdown()
        super().server_close()


class GitServer(WebServer):
    """Serves each repository in `root` under its folder's name."""

    @property
    def fetches(self):
        return sum("/info/refs" in path for path in self.paths)

    def answer(self, request, body):
        path, _, query = request.path.partition("?")
        environment = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": request.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], input=body, env=environment, capture_output=True, timeout=60
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), headers, body


def make_ssh_key(file):
    """Returns the public key."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", file], check=True, timeout=60)
    return file.with_suffix(".pub").read_text()


@contextmanager
def ssh_server(folder):
    """Yields a port. Writes the accepted key to `folder`/id and the host's key to `folder`/known_hosts."""
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not sshd:
        pytest.skip("needs OpenSSH's sshd")
    if os.geteuid() == 0:  # Only root's sshd needs it, and the service that usually makes it is not running.
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    host_key = make_ssh_key(folder / "host")
    make_ssh_key(folder / "id")
    settings = {
        "HostKey": folder / "host",
        "AuthorizedKeysFile": folder / "id.pub",
        "AuthenticationMethods": "publickey",
        "StrictModes": "no",
        "DisableForwarding": "yes",
        "ForceCommand": 'git-shell -c "$SSH_ORIGINAL_COMMAND"',
    }
    (folder / "sshd_config").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))

    def serve(connection, address, server):
        command = [sshd, "-i", "-f", folder / "sshd_config", "-E", folder / "sshd.log"]
        subprocess.run(command, stdin=connection, stdout=connection, timeout=60)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), serve) as server:
        port = server.server_address[1]
        (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {host_key}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield port
        finally:
            server.shutdown()
