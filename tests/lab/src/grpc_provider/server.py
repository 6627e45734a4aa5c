"""An external gRPC provider. It prints each call as JSON.

It keeps its groups in `provider-groups.json`, and misbehaves as `provider-faults.json` says.
"""

import json
import sys
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc

messages: Any
services: Any
messages, services = grpc.protos_and_services("provider.proto")
common: Any = grpc.protos("common.proto")
generation: Any = grpc.protos("generation.proto")

IS_OLD = hasattr(generation, "Time")
GROUPS = Path("provider-groups.json")
FAULTS = Path("provider-faults.json")
RUNNING, CREATING = 1, 2
OUT_OF_RESOURCES = 1


class Cloud:
    """Each method answers the call of its name. A ValueError becomes the status UNKNOWN, as any error does in Go."""

    def __init__(self) -> None:
        self.groups: dict[str, Any] = json.loads(GROUPS.read_text())

    def save(self) -> None:
        draft = Path("provider-draft")
        draft.write_text(json.dumps(self.groups))
        draft.rename(GROUPS)

    def describe(self, name: str) -> Any:
        return messages.Group(id=name, min=0, max=self.groups[name]["max"])

    def Refresh(self, _request: Any) -> Any:
        return messages.Nothing()

    def Cleanup(self, _request: Any) -> Any:
        return messages.Nothing()

    def NodeGroups(self, _request: Any) -> Any:
        return messages.Groups(groups=map(self.describe, self.groups))

    def NodeGroupForNode(self, request: Any) -> Any:
        owners = [name for name, group in self.groups.items() if request.node.provider_id in group["instances"]]
        return messages.FoundGroup(group=self.describe(owners[0]) if owners else messages.Group())

    def NodeGroupTargetSize(self, request: Any) -> Any:
        return messages.Size(size=self.groups[request.id]["size"])

    def NodeGroupNodes(self, request: Any) -> Any:
        group = self.groups[request.id]
        error = {"code": "SOLD_OUT", "message": "no host has room", "error_class": OUT_OF_RESOURCES}
        status = {"state": CREATING, "error": error} if group["fails"] else {"state": RUNNING}
        return messages.Instances(instances=[{"id": instance, "status": status} for instance in group["instances"]])

    def NodeGroupIncreaseSize(self, request: Any) -> Any:
        group = self.groups[request.id]
        if not 0 < request.delta <= group["max"] - group["size"]:
            raise ValueError(f"cannot add {request.delta} to {group['size']}")
        group["size"] += request.delta
        group["instances"] += [f"lab://{request.id}/{group['created'] + number}" for number in range(request.delta)]
        group["created"] += request.delta
        self.save()
        return messages.Nothing()

    def NodeGroupDecreaseTargetSize(self, request: Any) -> Any:
        group = self.groups[request.id]
        if not len(group["instances"]) - group["size"] <= request.delta < 0:
            raise ValueError(f"cannot add {request.delta} to {group['size']} without deleting a node")
        group["size"] += request.delta
        self.save()
        return messages.Nothing()

    def NodeGroupDeleteNodes(self, request: Any) -> Any:
        group = self.groups[request.id]
        for node in request.nodes:
            group["instances"].remove(node.provider_id)
            group["size"] -= 1
        self.save()
        return messages.Nothing()

    def NodeGroupTemplateNodeInfo(self, request: Any) -> Any:
        name = f"{request.id}-template-{uuid.uuid4()}"
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "pool": request.id}
        size = {resource: {"string": amount} for resource, amount in self.groups[request.id]["capacity"].items()}
        node = common.Node(metadata={"name": name, "labels": labels}, status={"capacity": size, "allocatable": size})
        return generation.Template(node=node if IS_OLD else node.SerializeToString())

    def NodeGroupGetOptions(self, request: Any) -> Any:
        # A server that names each field loses those of the other generation.
        options = request.defaults
        options.DiscardUnknownFields()
        seconds = self.groups[request.id]["unneededSeconds"]
        if seconds is not None and IS_OLD:
            options.unneeded.nanoseconds = seconds * 10**9
        elif seconds is not None:
            options.unneeded.FromSeconds(seconds)
        return messages.GivenOptions(options=options)

    def GPULabel(self, _request: Any) -> Any:
        return messages.Label(label="lab.example/accelerator")

    def GetAvailableGPUTypes(self, _request: Any) -> Any:
        return messages.GpuTypes(types={"h100": {}})

    def PricingNodePrice(self, request: Any) -> Any:
        return messages.Price(price=self.groups[request.node.labels["pool"]]["price"] * hours(request))

    def PricingPodPrice(self, request: Any) -> Any:
        pod = request.pod if IS_OLD else common.Pod.FromString(request.pod)
        cores = sum(float(container.resources.requests["cpu"].string) for container in pod.spec.containers)
        return messages.Price(price=0.05 * cores * hours(request))


def hours(request: Any) -> float:
    return float(request.end.seconds - request.start.seconds) / 3600


class Servicer:
    """Logs each call, and plays its fault. Calls reach the cloud one at a time."""

    def __init__(self) -> None:
        self.cloud = Cloud()
        self.lock = threading.Lock()

    def __getattr__(self, method: str) -> Callable[[Any, grpc.ServicerContext], Any]:
        return lambda request, context: self.answer(method, request, context)

    def answer(self, method: str, request: Any, context: grpc.ServicerContext) -> Any:
        group = getattr(request, "id", "")
        nodes = [[node.name, node.labels.get("pool")] for node in getattr(request, "nodes", [])]
        with self.lock:
            call = {"method": method, "group": group, "delta": getattr(request, "delta", 0), "nodes": nodes}
            print(json.dumps(call), flush=True)
        faults = json.loads(FAULTS.read_text())
        fault = faults.get(f"{method} {group}") or faults.get(f"{method} ")
        if fault == "late":
            time.sleep(3 * context.time_remaining())
        elif fault:
            context.abort(grpc.StatusCode[fault], "the test has asked for this")
        with self.lock:
            return getattr(self.cloud, method)(request)


def main() -> None:
    address, security = sys.argv[1:]
    server = grpc.server(ThreadPoolExecutor(16))
    services.add_CloudProviderServicer_to_server(Servicer(), server)
    if security == "plaintext":
        server.add_insecure_port(address)
    else:
        key, certificate, authority = (Path(f"provider-{name}").read_bytes() for name in ["server.key", "server.crt", "ca.crt"])
        credentials = grpc.ssl_server_credentials([(key, certificate)], authority, require_client_auth=True)
        server.add_secure_port(address, credentials)
    server.start()
    server.wait_for_termination()


main()
