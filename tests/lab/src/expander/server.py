"""A gRPC expander over TLS. It prints each question as JSON, and answers as the file `expander-order` says."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc

messages: Any
services: Any
messages, services = grpc.protos_and_services("expander.proto")


def describe(option: Any, question: Any) -> dict[str, object]:
    node = messages.Node.FromString(question.node_bytes_map[option.node_group_id])
    pods = [messages.Pod.FromString(encoded) for encoded in option.pod_bytes]
    return {
        "group": option.node_group_id,
        "nodes": option.node_count,
        "pool": node.metadata.labels["pool"],
        "cpu": node.status.capacity["cpu"].string,
        "pods": [[pod.metadata.labels["app"], pod.spec.containers[0].resources.requests["cpu"].string] for pod in pods],
        "older form agrees": pods == list(option.pod) and node == question.node_map[option.node_group_id],
    }


class Expander:
    def BestOptions(self, question: Any, _context: object) -> Any:
        print(json.dumps([describe(option, question) for option in question.options]), flush=True)
        order = Path("expander-order").read_text()
        if order == "hang":
            time.sleep(600)
        return messages.Answer(options=[option for option in question.options if option.node_group_id == order])


def main() -> None:
    server = grpc.server(ThreadPoolExecutor(4))
    services.add_ExpanderServicer_to_server(Expander(), server)
    identity = (Path("expander.key").read_bytes(), Path("expander.crt").read_bytes())
    server.add_secure_port(sys.argv[1], grpc.ssl_server_credentials([identity]))
    server.start()
    print("serving", flush=True)
    server.wait_for_termination()


main()
