"""Runs jobs in Kubernetes through its official client. Each run is a Job and a ConfigMap."""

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


class _RefusedError(HostError):
    """The API server refused a request, or did not answer. Then `status` is None."""

    def __init__(self, status: int | None, body: bytes) -> None:
        try:
            answer = json.loads(body)
            why, reason = answer["message"], answer.get("reason")
        except (ValueError, KeyError, TypeError):
            why, reason = body.decode(errors="replace"), None
        remedy = "Check the target's context and namespace, and your rights there."
        message = f"Kubernetes refused or did not answer: {why[:500]}"
        super().__init__(message, remedy, "target-error")
        self.status, self.reason = status, reason


def _is_transient(error: BaseException) -> bool:
    """Returns True if the server is busy, or reports a conflict such as a race for a quota."""
    return isinstance(error, _RefusedError) and error.status in (_CONFLICT, _TOO_MANY)


class Kubernetes(Backend):
    """A namespace of a Kubernetes cluster, in which each run is a Job."""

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
        self._target = target
        self._namespace = target.namespace or namespace
        self._core = client.CoreV1Api(api)
        self._batch = client.BatchV1Api(api)
        self._api_exception = client.ApiException

    def require(self, ticket: Ticket) -> None:
        """Raises an error if no pod could run the ticket, such as for lack of a fitting node."""
        if ticket.inherited:
            message = (
                f"A pod has no variables of a host's, so it cannot take {ticket.inherited[0]}."
            )
            raise InputError(message, "Give its value, as NAME=VALUE. It travels in a Secret.")
        if self._target.autoscaled:
            return
        labels = pods.node_labels(self._target, ticket)
        selector = ",".join(f"{name}={value}" for name, value in labels.items())
        answer = self._call(self._core.list_node, label_selector=selector, allow=_FORBIDDEN)
        if not answer:  # the user may not list nodes
            return
        nodes = _parsed(answer)["items"]
        if not nodes:
            raise no_such_node(ticket.target, ticket.arch, f"none has the labels {selector}.")
        self._require_gpu_resource(ticket, nodes)

    def _require_gpu_resource(self, ticket: Ticket, nodes: Sequence[Any]) -> None:
        """Raises HostError if the nodes offer MIG instances, but not the resource of the pod."""
        offered = set()
        for node in nodes:
            allocatable = node.get("status", {}).get("allocatable") or {}
            offered |= {name for name, count in allocatable.items() if count != "0"}
        instances = sorted(name for name in offered if name.startswith("nvidia.com/mig-"))
        wanted = pods.gpu_resource(self._target, ticket)
        if instances and wanted not in offered:
            message = f"The sm_{ticket.arch} nodes offer {some(instances)}, and no {wanted}."
            remedy = f"Give the target `gpu_resources: {{{ticket.arch}: {instances[0]}}}`."
            raise HostError(message, remedy, "no-such-node")

    def submit(
        self, ticket: Ticket, image: Image, suite: Mapping[str, bytes], tell: Callable[[str], None]
    ) -> None:
        """Creates the ConfigMap or Secret with the suite, and then the Job that needs it."""
        watcher = watcher_part(suite)  # it comes from an image
        suite = {name: data for name, data in suite.items() if name not in watcher}
        self._create(self._holder_method("create", ticket), pods.suite_holder(ticket, suite))
        job = pods.job(self._target, ticket, suite, image.user)
        if answer := self._create(self._batch.create_namespaced_job, job):
            self._give_holder_to_job(ticket, _parsed(answer)["metadata"]["uid"])

    def _holder_method(self, verb: str, ticket: Ticket) -> Any:
        """Returns the client's method for the ConfigMap or Secret that holds the ticket's suite."""
        kind = "secret" if pods.needs_secret(ticket) else "config_map"
        return getattr(self._core, f"{verb}_namespaced_{kind}")

    def _give_holder_to_job(self, ticket: Ticket, job_uid: str) -> None:
        """Makes the Job the owner of its suite, so that the cluster deletes both together."""
        name = ticket.name
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job_uid}
        patch = [{"op": "add", "path": "/metadata/ownerReferences", "value": [owner]}]
        method = self._holder_method("patch", ticket)
        self._call(method, name, self._namespace, patch, allow=_FORBIDDEN)

    def states(self, tickets: Sequence[Ticket]) -> dict[str, State]:
        """Returns the state of each run by its name, from one listing of Jobs and one of pods."""
        jobs = self._list_by_job_name(self._batch.list_namespaced_job, tickets)
        job_pods = self._list_by_job_name(self._core.list_namespaced_pod, tickets)
        jobs_without_pod = jobs.keys() - job_pods.keys()
        refusals = self._pod_refusals() if jobs_without_pod else {}
        states = {}
        for ticket in tickets:
            job = jobs.get(ticket.name)
            refusal = refusals.get(job["metadata"]["uid"], "") if job else ""
            states[ticket.name] = pods.read_state(job, job_pods.get(ticket.name), refusal)
        return states

    def _pod_refusals(self) -> dict[str, str]:
        """Returns, from events, why each Job could not create its pod, by the Job's uid."""
        selector = "involvedObject.kind=Job,reason=FailedCreate"
        method = self._core.list_namespaced_event
        answer = self._call(method, self._namespace, field_selector=selector, allow=_FORBIDDEN)
        if not answer:
            return {}
        events = _parsed(answer)["items"] or ()
        return {event["involvedObject"].get("uid"): event.get("message", "") for event in events}

    def report(self, ticket: Ticket) -> Report:
        """Returns the log of the job's pod, with its node, its image and how it ended."""
        pod = self._list_by_job_name(self._core.list_namespaced_pod, [ticket]).get(ticket.name)
        if pod is None:
            return Report(b"", {"trouble": "The pod is gone."})
        facts = pods.facts_of(pod)
        try:
            output = self._call(
                self._core.read_namespaced_pod_log,
                pod["metadata"]["name"],
                self._namespace,
                container=pods.CONTAINER,
                limit_bytes=MOST_OUTPUT,
            )
        except HostError:
            if "end" in facts:
                raise
            output = b""
        if "trouble" in facts:
            facts["trouble"] += last_lines(output[-400:].decode(errors="replace"), 2)
        return Report(output, facts)

    def remove(self, ticket: Ticket) -> None:
        """Deletes the ticket's Job, with its pod, and its ConfigMap or Secret."""
        for delete in (self._batch.delete_namespaced_job, self._holder_method("delete", ticket)):
            name_and_namespace = (ticket.name, self._namespace)
            self._call(
                delete, *name_and_namespace, propagation_policy="Background", allow=_NOT_FOUND
            )

    @retry(
        retry=retry_if_exception(_is_transient),
        stop=stop_after_attempt(3),
        wait=wait_exponential(0.5),
        reraise=True,
    )
    def _create(self, method: Any, body: Any) -> bytes:
        """Creates an object with the client's `method`, and retries if the server is busy.

        Returns the new object as JSON, or empty bytes if the object exists already.
        """
        try:
            return self._call(method, self._namespace, body)
        except _RefusedError as error:
            if error.reason == "AlreadyExists":
                return b""
            raise

    def _list_by_job_name(self, method: Any, tickets: Sequence[Ticket]) -> dict[str, Any]:
        """Lists the tickets' Jobs or pods with the client's `method`, by the ticket's name."""
        names = ",".join(ticket.name for ticket in tickets)
        answer = self._call(method, self._namespace, label_selector=f"{pods.LABEL} in ({names})")
        items = _parsed(answer)["items"] or ()
        return {item["metadata"]["labels"][pods.LABEL]: item for item in items}

    def _call(self, method: Any, *arguments: Any, allow: int = 0, **options: Any) -> bytes:
        """Calls a method of the client, and returns the raw body of the answer.

        The HTTP status `allow` gives empty bytes. Any other failure raises _RefusedError.
        """
        data: bytes
        try:
            reply = method(*arguments, **options, _preload_content=False, _request_timeout=60)
            status, data = reply.status, bytes(reply.data)
        except self._api_exception as error:
            body = error.body or error.reason or b""
            status = error.status
            data = body.encode() if isinstance(body, str) else body
        except urllib3.exceptions.HTTPError as error:
            status, data = None, str(error).encode()
        if status and status == allow:
            return b""
        if status and 200 <= status < 300:
            return data
        raise _RefusedError(status, data)


def _parsed(answer: bytes) -> Any:
    """Parses a JSON answer. Anything else, such as a proxy's own page, raises _RefusedError."""
    try:
        return json.loads(answer)
    except ValueError:
        raise _RefusedError(None, answer) from None


def _connect(config: Any, context: str | None) -> tuple[Any, str]:
    """Returns an API client for the context, and the context's default namespace.

    Inside a cluster, no kubeconfig is needed, and None stands for the pod's own client.
    """
    kube_config = config.kube_config
    try:
        # Unlike list_kube_config_contexts, this does without a `current-context`.
        merged = kube_config.KubeConfigMerger(kube_config.KUBE_CONFIG_DEFAULT_LOCATION).config
        if merged is None:
            raise config.ConfigException("there is no kubeconfig.")
        chosen = kube_config.KubeConfigLoader(merged, active_context=context).current_context
    except config.ConfigException:
        if context or not _OWN_NAMESPACE.exists():
            raise
        config.load_incluster_config()
        return None, _OWN_NAMESPACE.read_text().strip()
    api = config.new_client_from_config(context=context, persist_config=False)
    return api, chosen["context"].get("namespace") or "default"
