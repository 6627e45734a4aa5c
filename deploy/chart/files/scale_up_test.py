"""The chart's `helm test`: proves that Tideline adds a node for a pending pod.

It makes a pod that refuses every node that exists. It passes once that pod is bound to a new node, and has the event
with which Tideline says that it ordered one. It needs only Python's standard library.
"""

import http.client
import json
import os
import re
import signal
import ssl
import sys
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

SETTINGS: dict[str, Any] = json.loads(os.environ["SETTINGS"])
CREDENTIALS = Path(os.environ["CREDENTIALS"])
DEADLINE = time.monotonic() + SETTINGS["timeoutSeconds"]
POD: dict[str, Any] = SETTINGS["pod"]
PODS = f"/api/v1/namespaces/{POD['metadata']['namespace']}/pods"
POD_PATH = f"{PODS}/{POD['metadata']['name']}"

HOSTNAME = "kubernetes.io/hostname"
ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
# Tideline adds eight hexadecimal digits to its host name, and Cluster Autoscaler does not.
TIDELINE_IDENTITY = re.compile(r".+_[0-9a-f]{8}")
# In a busy cluster, a node that was ordered for other pods may take this one first. That proves nothing.
ATTEMPTS = 3
# Tideline writes an event some time after what it reports.
EVENT_DELAY_SECONDS = 30
TRIES_OF_A_CALL = 5


class Failure(Exception):
    """Ends the test, with the cause and what to do."""


def send(method: str, path: str, body: Any, accept: str) -> tuple[int, bytes]:
    context = ssl.create_default_context(cafile=CREDENTIALS / "ca.crt")
    # Python 3.13 demands certificate extensions that the authorities of older clusters lack.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = int(os.environ["KUBERNETES_SERVICE_PORT"])
    headers = {
        "Authorization": f"Bearer {(CREDENTIALS / 'token').read_text().strip()}",
        "Accept": accept,
        "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
    }
    connection = http.client.HTTPSConnection(host, port, context=context, timeout=15)
    try:
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def call(method: str, path: str, body: Any = None, accept: str = "application/json") -> Any:
    """Returns the API server's answer, or None if the object to get or delete does not exist."""
    trouble = ""
    for attempt in range(TRIES_OF_A_CALL):
        time.sleep(attempt)
        try:
            status, answer = send(method, path, body, accept)
        except (OSError, http.client.HTTPException) as error:
            trouble = str(error)
            continue
        if status < 300:
            return json.loads(answer)
        if status == 404 and method in ("GET", "DELETE"):
            return None
        try:
            trouble = json.loads(answer)["message"]
        except (ValueError, KeyError):
            trouble = f"status {status}"
        if status != 429 and status < 500:
            break
    raise Failure(f"{method} {path}: {trouble}. Tideline's docs/chart.md says what the test needs.")


def pause(problem: str) -> None:
    """Waits for the next look, or fails with `problem` if the time is up."""
    if time.monotonic() > DEADLINE:
        raise Failure(f"After {SETTINGS['timeoutSeconds']} s, {problem}")
    time.sleep(1)


def reference_to(owner: Any) -> list[dict[str, str]]:
    name, uid = owner["metadata"]["name"], owner["metadata"]["uid"]
    return [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid}]


def arrange_for_clean_up() -> None:
    """Helm does not delete a test's pods at uninstall, so they get an owner with which Kubernetes does."""
    namespace, name = SETTINGS["namespace"], SETTINGS["deployment"]
    deployment = call("GET", f"/apis/apps/v1/namespaces/{namespace}/deployments/{name}")
    if deployment is None:
        raise Failure(f"The Deployment {namespace}/{name} does not exist. Run helm upgrade to restore it.")
    patch = {"metadata": {"ownerReferences": reference_to(deployment)}}
    this_pod = call("PATCH", f"/api/v1/namespaces/{namespace}/pods/{SETTINGS['self']}", patch)
    if POD["metadata"]["namespace"] == namespace:
        POD["metadata"]["ownerReferences"] = reference_to(this_pod)


def wait_for_leader(namespace: str, name: str) -> None:
    """Cluster Autoscaler records the same events, so the test must know that Tideline is the one that acts."""
    while True:
        lease = call("GET", f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}") or {}
        holder = lease.get("spec", {}).get("holderIdentity")
        if holder and TIDELINE_IDENTITY.fullmatch(holder):
            print(f"Tideline leads as {holder}.")
            return
        if holder:
            pause(f"the Lease {namespace}/{name} is held by {holder!r}, which is not Tideline. Stop that autoscaler.")
        else:
            pause(f"nothing holds the Lease {namespace}/{name}. See whether Tideline's pod runs, and read its log.")


def list_nodes() -> list[Any]:
    """Returns the metadata of each node, without the large parts."""
    nodes: list[Any] = []
    token = ""
    while True:
        page = call("GET", "/api/v1/nodes?" + urlencode({"limit": 500, "continue": token}), accept=ONLY_METADATA)
        for item in page["items"] or []:
            nodes.append({"name": item["metadata"]["name"], "host": item["metadata"].get("labels", {}).get(HOSTNAME)})
        token = page["metadata"].get("continue")
        if not token:
            return nodes


def create_pod() -> str:
    """Creates a pod that refuses every node that exists, and returns its UID."""
    nodes = list_nodes()
    # One requirement can hold many host names, but only one node name.
    hosts = [node["host"] for node in nodes if node["host"]]
    others = [node["name"] for node in nodes if not node["host"]]
    term = {
        "matchExpressions": [{"key": HOSTNAME, "operator": "NotIn", "values": hosts}] if hosts else [],
        "matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [name]} for name in others],
    }
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    POD["spec"]["affinity"] = {"nodeAffinity": required}
    metadata = call("POST", PODS, POD)["metadata"]
    print(f"Created pod {metadata['namespace']}/{metadata['name']}, which refuses every existing node ({len(nodes)}).")
    return str(metadata["uid"])


def delete_pod() -> None:
    call("DELETE", POD_PATH, {"gracePeriodSeconds": 0})


def report_events(uid: str, seen: set[str]) -> bool:
    """Prints the pod's new events, and returns whether Tideline has ordered a node for it."""
    query = urlencode({"fieldSelector": f"involvedObject.uid={uid}"})
    events = call("GET", f"/api/v1/namespaces/{POD['metadata']['namespace']}/events?{query}")["items"]
    for event in events:
        line = f"  {event.get('reason')}: {event.get('message')}"
        if line not in seen:
            seen.add(line)
            print(line)
    return any(event.get("reason") == "TriggeredScaleUp" for event in events)


def wait_for_ordered_node(uid: str) -> str | None:
    """Returns the pod's node, or None if it got one that Tideline did not order for it."""
    seen: set[str] = set()
    while True:
        pod = call("GET", POD_PATH)
        if pod is None:
            raise Failure("Something else deleted the pod. Run the test again.")
        ordered = report_events(uid, seen)
        if node := pod["spec"].get("nodeName"):
            break
        if ordered:
            pause(
                "the node that Tideline ordered has not taken the pod. Run `tideline doctor`. If your nodes start "
                "slowly, raise tests.timeoutSeconds and the --timeout of helm test."
            )
        else:
            pause(
                "Tideline has ordered no node for the pod. The events above say why; if Tideline recorded none, read "
                "its log. For tainted groups, set tests.tolerations."
            )
    give_up = time.monotonic() + EVENT_DELAY_SECONDS
    while not ordered and time.monotonic() < give_up:
        time.sleep(1)
        ordered = report_events(uid, seen)
    if not ordered:
        print(f"The pod got node {node}, which Tideline did not order for it.")
    return str(node) if ordered else None


def run() -> str:
    arrange_for_clean_up()
    if SETTINGS["dryRun"]:
        raise Failure("This release is a dry run, which adds no node. Remove the flag dry-run to test it.")
    if lease := SETTINGS.get("lease"):
        wait_for_leader(lease["namespace"], lease["name"])
    for _ in range(ATTEMPTS):
        # An earlier test that was killed may have left its pod.
        delete_pod()
        began = time.monotonic()
        try:
            node = wait_for_ordered_node(create_pod())
        finally:
            delete_pod()
        if node:
            return f"Tideline added node {node}, and the pod was bound to it after {time.monotonic() - began:.0f} s."
    raise Failure(
        "Each time, something else gave the pod a node. If that is Fargate or Karpenter, set tests.namespace or "
        "tests.nodeSelector so that only Tideline's groups can take the pod."
    )


def main() -> int:
    # Exiting through an exception deletes the pending pod on the way.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("FAILED: The test was stopped."))
    try:
        print(f"PASSED: {run()}")
    except Failure as failure:
        print(f"FAILED: {failure}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
