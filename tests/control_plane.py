"""A real Kubernetes API server, scheduler and controllers, on loopback."""

import json

import httpx

from imagesmith._util import conda
from imagesmith._util.network import Network
from tests.runners.conftest import free_port
from tests.waiting import until

SPACE = "/api/v1/namespaces/default"


class ControlPlane:
    def __init__(self, serve, folder, controllers):
        """`folder` has the files of `tls_context`, and gets the kubeconfig `config`."""
        port, store, peer = (free_port() for _ in range(3))
        tools = conda.install("k8s", ["kubernetes-server", "etcd"], Network.from_host()) / "bin"
        address, headers = f"https://127.0.0.1:{port}", {"Authorization": "Bearer test"}
        self.api = httpx.Client(base_url=address, headers=headers, verify=False, trust_env=False)
        (folder / "tokens").write_text("test,admin,1,system:masters\n")
        config = {
            "clusters": [
                {
                    "name": "c",
                    "cluster": {"server": address, "certificate-authority": f"{folder}/ca.pem"},
                }
            ],
            "users": [{"name": "u", "user": {"token": "test"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "c",
        }
        (folder / "config").write_text(json.dumps(config))
        url, key = f"http://127.0.0.1:{store}", folder / "index.key"
        flags = f"--data-dir={folder}/etcd --listen-client-urls={url} --advertise-client-urls={url}"
        serve(tools / "etcd", *flags.split(), f"--listen-peer-urls=http://127.0.0.1:{peer}")
        flags = (
            f"--etcd-servers={url} --bind-address=127.0.0.1 --advertise-address=127.0.0.1"
            f" --secure-port={port} --endpoint-reconciler-type=none"
            f" --token-auth-file={folder}/tokens"
            f" --tls-cert-file={folder}/index.pem --tls-private-key-file={key}"
            " --authorization-mode=RBAC"
            f" --service-account-key-file={key} --service-account-signing-key-file={key}"
            f" --service-account-issuer={address} --service-cluster-ip-range=10.96.0.0/24"
        )
        serve(tools / "kube-apiserver", *flags.split())
        until(lambda: self.is_up("/readyz"))
        client = [f"--kubeconfig={folder}/config", "--secure-port=0", "--leader-elect=false"]
        serve(
            tools / "kube-controller-manager",
            *client,
            f"--controllers=serviceaccount,{controllers}",
        )
        serve(tools / "kube-scheduler", *client)
        until(lambda: self.is_up(f"{SPACE}/serviceaccounts/default"))

    def is_up(self, path):
        try:
            return self.api.get(path).status_code == 200
        except httpx.TransportError:
            return False

    def patch(self, path, body):
        kind = {"Content-Type": "application/merge-patch+json"}
        self.api.patch(path, content=json.dumps(body), headers=kind).raise_for_status()
