"""Kubernetes, through its official client: for each run, a Job and a ConfigMap."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import urllib3
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from imagesmith._util.text import last_lines, some
from imagesmith.config import targets
from imagesmith.model.errors import HostError, InputError
from imagesmith.oci.image import Image
from imagesmith.runners import pods
from imagesmith.runners.backend import Backend, State, no_such_node
from imagesmith.runners.results import Report
from imagesmith.runners.suite_files import watcher_part
from imagesmith.runners.ticket import Ticket
from imagesmith.suite.child import MOST_OUTPUT

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_FORBIDDEN, _NOT_FOUND, _CONFLICT, _TOO_MANY = 403, 404, 409, 429


class _Refused(HostError):
    def __init__(self, status: int | None, body: bytes) -> None:
        try:
            said = json.loads(body)
            why, reason = said["message"], said.get("reason")
        except (ValueError, KeyError, TypeError):
            why, reason = body.decode(errors="replace"), None
        remedy = "Check the target's context and namespace, and your rights there."
        message = f"Kubernetes refused or did not answer: {why[:500]}"
        super().__init__(message, remedy, "target-error")
        self.status, self.reason = status, reason


def _is_transient(error: BaseException) -> bool:
    """A race for the namespace's quota is a conflict too."""
    return isinstance(error, _Refused) and error.status in (_CONFLICT, _TOO_MANY)


class Kubernetes(Backend):
    def __init__(self, target: targets.Kubernetes) -> None:
        try:
            from kubernetes import client, config
        except ImportError:
            remedy = "Install imagesmith with its extra, as in `pip install '.[kubernetes]'`."
            raise HostError("The Kubernetes client is not installed.", remedy) from None
        try:
            api, namespace = _connect(config, target.context)
        except Exception as error:  # a kubeconfig can be wrong in many ways
            message = f"Kubernetes is not set up here: {last_lines(str(error), 1)}"
            raise HostError(message, "Check that kubectl works.", "target-error") from error
        self._target, self._namespace = target, target.namespace or namespace
        self._core, self._batch = client.CoreV1Api(api), client.BatchV1Api(api)
        self._refusal = client.ApiException

    def require(self, ticket: Ticket) -> None:
        if ticket.inherited:
            message = (
                f"A pod has no variables of a host's, so it cannot take {ticket.inherited[0]}."
            )
            raise InputError(message, "Give a value that may stand in a ConfigMap, as NAME=VALUE.")
        if not self._target.autoscaled:
            labels = ",".join(map("=".join, pods.node_labels(self._target, ticket).items()))
            nodes = self._call(self._core.list_node, label_selector=labels, allow=_FORBIDDEN)
            if nodes and not _parsed(nodes)["items"]:
                raise no_such_node(ticket.target, ticket.arch, f"none has the labels {labels}.")
            if nodes:
                self._require_resource(ticket, _parsed(nodes)["items"])

    def _require_resource(self, ticket: Ticket, nodes: Sequence[Any]) -> None:
        """Nodes that are split for MIG may offer their instances under names of their own."""
        rooms = (node.get("status", {}).get("allocatable") or {} for node in nodes)
        offered = {name for room in rooms for name, count in room.items() if count != "0"}
        instances = sorted(name for name in offered if name.startswith("nvidia.com/mig-"))
        if instances and (wanted := pods.gpu_resource(self._target, ticket)) not in offered:
            message = f"The sm_{ticket.arch} nodes offer {some(instances)}, and no {wanted}."
            remedy = f"Give the target `gpu_resources: {{{ticket.arch}: {instances[0]}}}`."
            raise HostError(message, remedy, "no-such-node")

    def submit(
        self, ticket: Ticket, image: Image, suite: Mapping[str, bytes], tell: Callable[[str], None]
    ) -> None:
        """The Job comes last, so that it never stands without its suite. Then it owns that."""
        space, core = self._namespace, self._core
        suite = {name: data for name, data in suite.items() if name not in watcher_part(suite)}
        files = pods.config_map(ticket, suite)
        self._create(core.create_namespaced_config_map, files)
        body = pods.job(self._target, ticket, suite, image.user)
        if made := self._create(self._batch.create_namespaced_job, body):
            owner = {"apiVersion": "batch/v1", "kind": "Job", "name": ticket.name}
            owner["uid"] = _parsed(made)["metadata"]["uid"]
            patch = [{"op": "add", "path": "/metadata/ownerReferences", "value": [owner]}]
            self._call(
                core.patch_namespaced_config_map, ticket.name, space, patch, allow=_FORBIDDEN
            )

    def states(self, tickets: Sequence[Ticket]) -> dict[str, State]:
        jobs = self._listed(self._batch.list_namespaced_job, tickets)
        found = self._listed(self._core.list_namespaced_pod, tickets)
        refusals = self._refusals() if jobs.keys() - found.keys() else {}
        states = {}
        for name in (ticket.name for ticket in tickets):
            refusal = refusals.get(jobs[name]["metadata"]["uid"], "") if name in jobs else ""
            states[name] = pods.read_state(jobs.get(name), found.get(name), refusal)
        return states

    def _refusals(self) -> dict[str, str]:
        """Only an event tells why a Job has no pod. They are given by the Job's uid."""
        which = "involvedObject.kind=Job,reason=FailedCreate"
        listing = self._core.list_namespaced_event
        answer = self._call(listing, self._namespace, field_selector=which, allow=_FORBIDDEN)
        events = (_parsed(answer)["items"] if answer else None) or ()
        return {each["involvedObject"].get("uid"): each.get("message", "") for each in events}

    def report(self, ticket: Ticket) -> Report:
        pod = self._listed(self._core.list_namespaced_pod, [ticket]).get(ticket.name)
        if pod is None:
            return Report(b"", {"trouble": "The pod is gone."})
        facts, name = pods.facts_of(pod), pod["metadata"]["name"]
        read = self._core.read_namespaced_pod_log
        try:
            output = self._call(
                read, name, self._namespace, container=pods.CONTAINER, limit_bytes=MOST_OUTPUT
            )
        except HostError:
            if "end" in facts:
                raise
            output = b""
        if "trouble" in facts:
            facts["trouble"] += last_lines(output[-400:].decode(errors="replace"), 2)
        return Report(output, facts)

    def remove(self, ticket: Ticket) -> None:
        for delete in (self._batch.delete_namespaced_job, self._core.delete_namespaced_config_map):
            where = (ticket.name, self._namespace)
            self._call(delete, *where, propagation_policy="Background", allow=_NOT_FOUND)

    @retry(
        retry=retry_if_exception(_is_transient),
        stop=stop_after_attempt(3),
        wait=wait_exponential(0.5),
        reraise=True,
    )
    def _create(self, method: Any, body: Any) -> bytes:
        """Returns the new object, or nothing if it exists."""
        try:
            return self._call(method, self._namespace, body)
        except _Refused as error:
            if error.reason == "AlreadyExists":
                return b""
            raise

    def _listed(self, method: Any, tickets: Sequence[Ticket]) -> dict[str, Any]:
        selector = f"{pods.LABEL} in ({','.join(ticket.name for ticket in tickets)})"
        listed = _parsed(self._call(method, self._namespace, label_selector=selector))
        return {each["metadata"]["labels"][pods.LABEL]: each for each in listed["items"] or ()}

    def _call(self, method: Any, *arguments: Any, allow: int = 0, **options: Any) -> bytes:
        """The answer as it was sent. Nothing, if its status is the one to `allow`."""
        data: bytes
        try:
            reply = method(*arguments, **options, _preload_content=False, _request_timeout=60)
            status, data = reply.status, bytes(reply.data)
        except self._refusal as error:
            body = error.body or error.reason or b""
            status, data = error.status, body.encode() if isinstance(body, str) else body
        except urllib3.exceptions.HTTPError as error:
            status, data = None, str(error).encode()
        if status and (200 <= status < 300 or status == allow):
            return b"" if status == allow else data
        raise _Refused(status, data)


def _parsed(answer: bytes) -> Any:
    """A proxy in front of the cluster may answer with a page of its own."""
    try:
        return json.loads(answer)
    except ValueError:
        raise _Refused(None, answer) from None


def _connect(config: Any, context: str | None) -> tuple[Any, str]:
    """A client, and its default namespace. Inside a cluster, no kubeconfig is needed."""
    files = config.kube_config
    try:
        # Unlike list_kube_config_contexts, this does without a `current-context`.
        merged = files.KubeConfigMerger(files.KUBE_CONFIG_DEFAULT_LOCATION).config
        if merged is None:
            raise config.ConfigException("there is no kubeconfig.")
        chosen = files.KubeConfigLoader(merged, active_context=context).current_context
    except config.ConfigException:
        if context or not _OWN_NAMESPACE.exists():
            raise
        config.load_incluster_config()
        return None, _OWN_NAMESPACE.read_text().strip()
    api = config.new_client_from_config(context=context, persist_config=False)
    return api, chosen["context"].get("namespace") or "default"
