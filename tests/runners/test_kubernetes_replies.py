"""The real client, against a stand-in for an API server that is busy or has a quota."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from kubernetes.config import kube_config

from imagesmith.config import targets
from imagesmith.model.errors import HostError
from imagesmith.model.workload import Workload
from imagesmith.oci.image import Image
from imagesmith.runners import kubernetes, pods
from tests.runners.tickets import TICKET

MADE = (201, {"metadata": {"uid": "1"}})
EXISTS = (409, {"reason": "AlreadyExists", "message": "it already exists"})
RACE = (409, {"reason": "Conflict", "message": "Operation cannot be fulfilled on resourcequotas"})
BUSY = (429, {"reason": "TooManyRequests", "message": "try again later"})
FULL = (403, {"reason": "Forbidden", "message": "exceeded quota"})


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.asked.append(self.path.partition("/namespaces/")[2])
        status, body = self.server.replies.pop(0) if self.server.replies else MADE
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_PATCH(self):
        self.do_POST()


@pytest.fixture
def api(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Api) as server:
        server.asked, server.replies = [], []
        address = f"http://127.0.0.1:{server.server_port}"
        config = {
            "clusters": [{"name": "c", "cluster": {"server": address}}],
            "contexts": [
                {"name": name, "context": {"cluster": "c", "namespace": space}}
                for name, space in (("team", "ml"), ("blank", ""))
            ],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        monkeypatch.setattr(kube_config, "KUBE_CONFIG_DEFAULT_LOCATION", str(tmp_path / "config"))
        monkeypatch.setattr(kubernetes, "_OWN_NAMESPACE", tmp_path / "none")
        monkeypatch.setattr(time, "sleep", lambda seconds: None)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def submit(context="team", ticket=TICKET):
    target = targets.Kubernetes(kind="kubernetes", registry="r.example/x", context=context)
    kubernetes.Kubernetes(target).submit(ticket, Image("", "linux/amd64"), {"start": b""}, print)


@pytest.mark.parametrize(("context", "namespace"), [("team", "ml"), ("blank", "default")])
def test_a_named_context_needs_no_current_one(api, context, namespace):
    submit(context)
    assert api.asked[:2] == [f"{namespace}/configmaps", f"{namespace}/jobs"]


@pytest.mark.parametrize(("context", "words"), [(None, "current-context"), ("other", "other")])
def test_a_context_that_is_missing_is_named(api, context, words):
    with pytest.raises(HostError, match=f"not set up here: .*{words}"):
        submit(context)


def test_a_kubeconfig_that_is_missing_is_named(api, tmp_path):
    (tmp_path / "config").unlink()
    with pytest.raises(HostError, match="no kubeconfig"):
        submit(None)


@pytest.mark.parametrize("refusal", [RACE, BUSY])
def test_a_passing_refusal_is_tried_again(api, refusal):
    api.replies += [refusal, MADE, refusal, MADE]
    submit()
    assert api.asked[:4] == ["ml/configmaps", "ml/configmaps", "ml/jobs", "ml/jobs"]


def test_what_exists_is_left_alone(api):
    api.replies += [EXISTS, EXISTS]
    submit()
    assert api.asked == ["ml/configmaps", "ml/jobs"]


@pytest.mark.parametrize(("refusal", "tries"), [(RACE, 3), (FULL, 1)])
def test_no_job_is_made_without_its_suite(api, refusal, tries):
    api.replies += [refusal] * 9
    with pytest.raises(HostError, match=refusal[1]["message"]):
        submit()
    assert api.asked == ["ml/configmaps"] * tries


def test_the_values_of_variables_travel_in_a_secret(api):
    workload = Workload("serve", ("serve",), variables=("HF_TOKEN",))
    ticket = TICKET.model_copy(update={"workloads": (workload,)})
    submit(ticket=ticket)
    assert api.asked == ["ml/secrets", "ml/jobs", f"ml/secrets/{ticket.name}"]
    target = targets.Kubernetes(kind="kubernetes", registry="r.example/x")
    volume = pods.job(target, ticket, {"start": b""}, "")["spec"]["template"]["spec"]["volumes"][0]
    assert volume["secret"]["secretName"] == ticket.name and "configMap" not in volume
