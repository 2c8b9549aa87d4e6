import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            mock.methods.append(self.command)
            self.send_response(200)
            self.end_headers()

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.methods, mock.url = [], f"http://127.0.0.1:{mock.server_port}"
        threading.Thread(target=mock.serve_forever, args=(0.01,)).start()
        yield mock
        mock.shutdown()


def test_a_script_may_download_but_not_upload(run, server):
    script = "from urllib.request import urlopen\nurlopen(sys.argv[1])\nurlopen(sys.argv[1] + '/secret', b'loss')"
    failure = run(script, server.url).failure
    assert (failure.status, server.methods) == ("unknown", ["GET"])
    assert "POST to 127.0.0.1" in failure.message and "secret" not in failure.message


def test_a_token_of_the_scripts_own_uploads_nothing(run, server):
    pytest.importorskip("huggingface_hub")
    script = "from huggingface_hub import HfApi\nHfApi(sys.argv[1], token='made-up').create_repo('a/b')"
    assert (run(script, server.url).status, server.methods) == ("unknown", [])


@pytest.mark.parametrize(
    ("method", "path", "is_sent"),
    [
        ("POST", "/api/datasets/owner/name/paths-info/refs%2Fconvert%2Fparquet", True),
        ("DELETE", "/api/datasets/owner/name/paths-info/main", False),
        ("POST", "/upload/paths-info/main", False),
        ("POST", "/upload?to=/api/datasets/name/paths-info/main", False),
    ],
)
def test_only_the_query_for_the_sizes_of_files_is_sent(run, server, method, path, is_sent):
    script = f"from urllib.request import Request, urlopen\nurlopen(Request(sys.argv[1], b'', method={method!r}))"
    status = run(script, server.url + path).status
    assert (status, server.methods) == (("ok", [method]) if is_sent else ("unknown", []))
